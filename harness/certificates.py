"""TLS for a test's own servers."""

import subprocess

from harness.programs import need_program


def make_certificate(folder):
    """Write a self-signed `cert.pem` for loopback and its `key.pem`, and return their paths."""
    cert, key = folder / "cert.pem", folder / "key.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 1 -subj /CN=test"
    openssl = need_program("openssl", "apt install openssl")
    names = "subjectAltName=IP:127.0.0.1,IP:::1"
    command = [openssl, *request.split(), "-addext", names, "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key
