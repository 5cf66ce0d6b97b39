// The browser's half of session.py.

const VERBOSE = 0;
const ERRORS = 3;
const ARRAYS = {
  bool: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  float16: globalThis.Float16Array ?? Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};

// Lines are kept here, since the console would send each one to Python by itself.
const lines = [];
for (const level of ["debug", "log", "info", "warn", "error"]) {
  console[level] = (...parts) => lines.push(parts.join(" "));
}

const ort = await import("./ort.webgpu.min.mjs");
ort.env.wasm.wasmPaths = new URL(".", import.meta.url).href;
ort.env.wasm.numThreads = 1;
ort.env.logLevel = "verbose";

let session;

async function load(locations) {
  if (!(await navigator.gpu?.requestAdapter())) throw new Error("this browser has no WebGPU adapter");
  session = await ort.InferenceSession.create("model", {
    executionProviders: ["webgpu"],
    externalData: locations.map((path, index) => ({ path, data: `data${index}` })),
    logSeverityLevel: VERBOSE,
  });
}

async function run(inputs) {
  const feeds = {};
  for (const [index, { name, type, dims }] of inputs.entries()) {
    const bytes = await (await fetch(`input${index}`)).arrayBuffer();
    feeds[name] = new ort.Tensor(type, new ARRAYS[type](bytes), dims);
  }
  const outputs = Object.entries(await session.run(feeds, { logSeverityLevel: ERRORS }));
  lines.length = 0;
  for (const [index, [name, { type, data }]] of outputs.entries()) {
    if (!(type in ARRAYS)) throw new Error(`the output '${name}' is of type ${type}, which is not handed back`);
    await fetch(`output${index}`, { method: "POST", body: data });
  }
  return outputs.map(([name, { type, dims }]) => ({ name, type, dims }));
}

// Returns [error, result], so that a message comes without a stack trace.
export async function call(name, argument) {
  try {
    return [null, await { load, run, log: () => lines.splice(0) }[name](argument)];
  } catch (error) {
    return [String(error?.message ?? error), null];
  }
}
