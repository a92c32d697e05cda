// Decodes the arrays that encoding.rs writes as base64.

/**
 * The output of `encode_floats`.
 * @typedef {{ float32: string } | { float64: string }} EncodedFloats
 */

const FIXED_POINT_NAN = -32768;

/** @param {string} base64 */
export function decodeBytes(base64) {
  const characters = atob(base64);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) {
    bytes[index] = characters.charCodeAt(index);
  }
  return bytes;
}

/** @param {string} base64 */
export function decodeInt16(base64) {
  return new Int16Array(decodeBytes(base64).buffer);
}

/** @param {string} base64 */
export function decodeInt32(base64) {
  return new Int32Array(decodeBytes(base64).buffer);
}

/** @param {string} base64 */
export function decodeFloat32(base64) {
  return new Float32Array(decodeBytes(base64).buffer);
}

/** @param {string} base64 */
export function decodeFloat64(base64) {
  return new Float64Array(decodeBytes(base64).buffer);
}

/** @param {EncodedFloats} encoded */
export function decodeFloats(encoded) {
  return "float32" in encoded ? decodeFloat32(encoded.float32) : decodeFloat64(encoded.float64);
}

/**
 * The inverse of `FixedPoint::encode_values`.
 * @param {string} base64
 * @param {number} scale The integer that represents 1.
 */
export function decodeFixedPoint(base64, scale) {
  const integers = decodeInt16(base64);
  const values = new Float64Array(integers.length);
  for (let index = 0; index < values.length; index++) {
    values[index] = integers[index] === FIXED_POINT_NAN ? Number.NaN : integers[index] / scale;
  }
  return values;
}
