import contextlib
import http.server
import threading


@contextlib.contextmanager
def stand_in(answer):
    """Yields the URL of a server whose `answer(request, form)` gives the status and the pieces of the body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, pieces = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                for piece in pieces:
                    self.wfile.write(piece)

        do_POST = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
