"""moto's mock of AWS, on loopback."""

import threading
from contextlib import contextmanager

from moto.server import create_backend_app
from werkzeug.serving import make_server

ACCOUNT = "123456789012"


@contextmanager
def moto_server(service, requests, tls=None):
    """Yields its address. Each request's WSGI environment is added to `requests`."""
    moto = create_backend_app(service)

    def recording(environ, start_response):
        requests.append(environ)
        return moto(environ, start_response)

    server = make_server("127.0.0.1", 0, recording, threaded=True, ssl_context=tls)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        server.server_close()
