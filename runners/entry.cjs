// The `run` that a JavaScript entry is given. This is as untrusted as the entry: the supervisor checks every call.
"use strict";

const { Socket } = require("net");

const CALLS = 60;

exports.givenARun = (entry) => async (input) => {
  const socket = new Socket({ fd: CALLS });
  const [pending, failed] = [new Map(), new WeakMap()];
  const send = (message) => socket.write(JSON.stringify(message) + "\n");
  let count = 0;

  function settle(line) {
    const { id, value, error } = JSON.parse(line);
    const { resolve, reject, failure } = pending.get(id);
    pending.delete(id);
    if (error) failed.set(Object.assign(failure, { name: "ToubaError", message: error.code }, error), id);
    // Each answer gets a turn of its own, so that the entry goes on in the same order however they were grouped.
    setImmediate(() => (error ? reject(failure) : resolve(value)));
  }

  // `readline` would also split at U+2028, which JSON may hold.
  let begun = "";
  socket.setEncoding("utf8").on("data", (text) => {
    const lines = (begun + text).split("\n");
    begun = lines.pop();
    lines.forEach(settle);
  });

  const call = (ref, input = {}) =>
    new Promise((resolve, reject) => {
      send({ call: { id: count, ref: String(ref), input } });
      // Made here, so that its stack shows the call.
      pending.set(count++, { resolve, reject, failure: new Error() });
    });

  try {
    return await entry({ input, call });
  } catch (error) {
    // The run then fails for that call's reason.
    if (failed.has(error)) send({ uncaught: failed.get(error) });
    throw error;
  } finally {
    await new Promise((flushed) => socket.write("", flushed));
  }
};
