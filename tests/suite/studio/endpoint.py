"""endpoint.py CERTIFICATE KEY: answers as an OpenAI-compatible endpoint does, with a new first line for each source."""

import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        context, task = request["messages"][0]["content"].rsplit("\n# Task\n", 1)
        sources = json.loads(context.rsplit("\n# Sources\n", 1)[1])
        files = [{**source, "content": f"# {task.strip()}\n{source['content']}"} for source in sources]
        message = {"role": "assistant", "content": json.dumps({"summary": f"{request['model']} did.", "files": files})}
        status, body = 200, {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        if (self.path, self.headers["Authorization"]) != ("/v1/chat/completions", f"Bearer {sys.argv[2]}"):
            status, body = 401, {"error": {"message": "Incorrect API key"}}
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


server = HTTPServer(("127.0.0.1", 0), Endpoint)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[1])
server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
for _ in range(2):
    server.handle_request()
