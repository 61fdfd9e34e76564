// Loaded into every Node of a call that has named hosts, only where no broker can redirect its connections. Node ignores
// the proxy variables, so this leads each of its TCP connections through the proxy, beneath TLS and whatever library is
// used. It enforces nothing.
"use strict";
const net = require("node:net");

// Deno loads this too. It obeys the variables by itself, and may forbid reading them.
const variables = "Deno" in globalThis ? {} : process.env;
const proxy = variables.all_proxy && new URL(variables.all_proxy);
const direct = (variables.no_proxy ?? "").split(",");
const connect = net.Socket.prototype.connect;

/** Gives a port that leads to the destination, once. TLS has its socket's handle, so the tunnel cannot be on that. */
function relay(socket, host, port) {
  const destination = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  const server = net.createServer({ allowHalfOpen: true, pauseOnConnect: true }, (near) => {
    server.close();
    const far = connect.call(new net.Socket({ allowHalfOpen: true }), { host: proxy.hostname, port: proxy.port });
    for (const end of [near, far]) end.unref().on("error", () => (near.destroy(), far.destroy()));
    let head = Buffer.alloc(0);
    far.write(`CONNECT ${destination} HTTP/1.1\r\nHost: ${destination}\r\n\r\n`);
    far.on("end", () => near.end());
    far.on("data", function answered(chunk) {
      head = Buffer.concat([head, chunk]);
      const length = head.indexOf("\r\n\r\n");
      if (length < 0) return;
      far.off("data", answered);
      if (head.toString("latin1", 9, 12) === "200") {
        near.write(head.subarray(length + 4));
        near.pipe(far).pipe(near);
        return;
      }
      const reason = head.toString("utf8", length + 4).trim() || "the proxy refused it";
      socket.destroy(Object.assign(new Error(`connect ${destination}: ${reason}`), { code: "ECONNREFUSED" }));
      far.destroy(new Error(reason));
    });
  });
  // Without a host, and outside a cluster's sharing, it is bound at once.
  return server.listen({ port: 0, exclusive: true }).unref().address().port;
}

net.Socket.prototype.connect = function (...words) {
  // `net.connect` passes its arguments on as one array.
  const [first, ...rest] = Array.isArray(words[0]) ? words[0] : words;
  const isPositional = typeof first !== "object";
  const options = isPositional ? { port: first, host: typeof rest[0] === "string" ? rest[0] : undefined } : first;
  const [host, port] = [options?.host || "localhost", Number(options?.port)];
  const isProxy = host === proxy?.hostname && port === Number(proxy.port);
  if (!proxy || !port || options.path || isProxy || direct.includes(host)) return connect.apply(this, words);
  const listener = rest.find((word) => typeof word === "function");
  const near = { ...options, host: "127.0.0.1", port: relay(this, host, port), localAddress: undefined };
  return connect.call(this, near, listener);
};
