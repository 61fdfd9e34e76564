// Values that cross into a sandbox.

/**
 * Copies an input as JSON. The caller may change its object as soon as the call has returned a promise.
 * @param {unknown} input
 */
export function snapshot(input, subject = "the input") {
  const text = JSON.stringify(input, (_, part) => {
    if (typeof part === "number" && !Number.isFinite(part)) throw new TypeError(`${subject} holds ${part}, which is not JSON`);
    return part;
  });
  if (text === undefined) throw new TypeError(`${subject} is a ${typeof input}, which is not JSON`);
  return JSON.parse(text);
}
