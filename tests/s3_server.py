"""moto's S3 on loopback, which misbehaves for objects of certain names.

It prints its port, and ends when its input does.
"""

import sys
import threading
import time

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

S3 = DomainDispatcherApplication(create_backend_app)


@Request.application
def application(request):
    if "denied" in request.path:
        said = request.headers.get("Authorization")
        return Response(f"<Error><Code>AccessDenied</Code><Message>{said}</Message></Error>", 403)
    if "silent" in request.path:
        time.sleep(60)
    if "unwritable" in request.path and request.args.get("partNumber") == "2":
        request.get_data()
        return Response("<Error><Code>InvalidRequest</Code></Error>", 400)
    reply = Response.from_app(S3, request.environ, buffered=True)
    if "cut" in request.path and request.method == "GET" and reply.content_length > 100_000:
        reply.response = [reply.get_data()[:50_000]]
    return reply


if __name__ == "__main__":
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.port, flush=True)
    sys.stdin.read()
