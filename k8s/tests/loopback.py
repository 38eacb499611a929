"""Ports and certificates for the servers that tests start."""

import socket

from chart import tool

taken = set()


def free_port():
    """Never the same twice, since a server may not have bound its port yet."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        if port not in taken:
            taken.add(port)
            return port


def certificate(folder):
    """Returns the paths of a self-signed certificate for 127.0.0.1, and of its key."""
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    tool("openssl", *request.split(), "-out", folder / "tls.crt", "-keyout", folder / "tls.key")
    return folder / "tls.crt", folder / "tls.key"
