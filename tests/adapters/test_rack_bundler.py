"""puma under `bundle exec`, with `prune_bundler`."""

import shutil
import subprocess

import pytest

from harness.launching import launched
from harness.programs import need_program
from harness.web_servers import RUBY_LIB, WebServer

# Debian's puma lacks the script that `prune_bundler` starts again with.
PUMA_WILD = """
Puma = Module.new
Puma::WILD_ARGS = ARGV.shift(2)
$LOAD_PATH.concat(Puma::WILD_ARGS[1].split(":"))
require "puma/cli"
Puma::CLI.new(ARGV).run
"""
GEMSPEC = """
gem = Gem::Specification.find_by_name("puma")
FileUtils.cp_r(gem.gem_dir, "puma")
FileUtils.cp_r("#{gem.extension_dir}/.", "puma/lib")
File.write("puma/puma.gemspec", gem.dup.tap { |copy| copy.extensions = [] }.to_ruby)
"""
REQUIRE = 'require "watchdog_sidecar/rack"\n'


@pytest.mark.parametrize(
    ("launcher", "bundled", "config"),
    [(True, False, ""), (True, True, ""), (True, True, REQUIRE), (False, True, REQUIRE)],
    ids=["launcher", "launcher, and the gem in config.ru", "launcher, and the gem in puma's config", "gem"],
)
def test_the_adapter_outlives_the_pruning(sandbox, launcher, bundled, config):
    need_program("puma", "apt install puma")
    ruby, server = need_program("ruby", "apt install ruby"), WebServer(sandbox)
    subprocess.run([ruby, "-rfileutils", "-e", GEMSPEC], cwd=sandbox.folder, check=True)
    sandbox.write("puma/bin/puma-wild", PUMA_WILD)
    shutil.copytree(RUBY_LIB.parent, sandbox.folder / "gem")
    sandbox.write(
        "Gemfile", 'gem "rack"\ngem "puma", path: "puma"\n' + ('gem "watchdog_sidecar", path: "gem"' if bundled else "")
    )
    sandbox.write("puma.rb", f"{config}workers 1\nprune_bundler\nbind 'tcp://127.0.0.1:{server.port}'")
    sandbox.write("config.ru", f'require "bundler/setup"\n{REQUIRE if bundled else ""}run ->(_) {{ [200, {{}}, []] }}')
    bundle = [ruby, "-rbundler", "-rbundler/cli", "-e", "Bundler::CLI.start(ARGV)", "--"]
    subprocess.run([*bundle, "install", "--local", "--quiet"], cwd=sandbox.folder, check=True)

    command = [*bundle, "exec", "ruby", "puma/bin/puma", "-C", "puma.rb"]
    server._start(launched(sandbox, command) if launcher else command)
    [worker] = server.wait_ready(1)
    server.post()
    server.wait(lambda: server.report(worker.pid).get("busy") == "0", "the request to end")
    assert server.report(worker.pid)["jobs"] == "1"
    assert "Pruning Bundler environment" in server.log
    assert "warning:" not in server.log
