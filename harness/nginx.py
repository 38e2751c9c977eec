"""A real nginx in front of php-fpm."""

import http.client

from harness.programs import need_program
from harness.sandbox import free_port, listening
from harness.web_servers import PhpFpm

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    upstream php {{ server {upstream}; {keepalive} }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            fastcgi_pass php;
            fastcgi_keep_conn {keep_conn};
            fastcgi_param SCRIPT_FILENAME {script};
            fastcgi_param REQUEST_METHOD $request_method;
            fastcgi_param REQUEST_URI $request_uri;
            fastcgi_param CONTENT_LENGTH $content_length;
        }}
    }}
}}
"""


class PhpBehindNginx(PhpFpm):
    """With `keep_conn`, nginx keeps a connection to all workers but one."""

    def __init__(self, sandbox, config="", workers=3, keep_conn=False, unix=False):
        program = need_program("nginx", "apt install nginx")
        super().__init__(sandbox, config, workers, unix)
        self.upstream = f"unix:{self.address}" if unix else self.address
        self._program = program
        self.start_nginx(keep_conn, max(workers - 1, 1))

    def start_nginx(self, keep_conn, kept=1):
        self.port = free_port()
        text = _CONFIG.format(
            upstream=self.upstream,
            port=self.port,
            script=self.folder / "app.php",
            keep_conn="on" if keep_conn else "off",
            keepalive=f"keepalive {kept};" if keep_conn else "",
        )
        path = self.sandbox.write("nginx.conf", text)
        self.nginx = self.sandbox.start([self._program, "-p", self.folder, "-e", "stderr", "-c", path])
        self.wait(lambda: listening(self.port), "nginx to listen")

    def connection(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
