# frozen_string_literal: true

module WatchdogSidecar
  # With `prune_bundler`, puma starts again without the bundle and reads its config a second time.
  # This keeps the gem on the load path for that, as puma's `extra_runtime_dependencies` would.
  module PumaPruning
    LIB = File.expand_path("../..", __dir__)

    private

    def extra_runtime_deps_paths
      [*super, LIB]
    end

    # Its name before puma 6.
    def extra_runtime_deps_directories
      [*super, LIB]
    end

    launcher = ::Puma::Launcher
    (launcher.const_defined?(:BundlePruner) ? launcher::BundlePruner : launcher).prepend(self)
  end
end
