// This one file runs in three places: in the page, in the worker that calls the C API, and in the
// workers that are the model's other threads.

const NAME = "@NAME@";
const VARIANTS = "@VARIANTS@".split(" "); // Best first. The last holds the others as sections.
const PAGE_BYTES = 65536, FIRST_PAGES = @FIRST_PAGES@, MAX_PAGES = 65536, STACK_BYTES = 1 << 20;

const beside = (ending) => new URL(encodeURIComponent(NAME) + ending, import.meta.url);
const startWorker = (name) => new Worker(import.meta.url, { type: "module", name });

/** Returns a function that calls a method of what `serve` was given in that worker. */
function connect(worker, onProgress) {
  const calls = [];
  let failure;
  const abandon = (error) => {
    failure = error;
    for (const call of calls.splice(0)) call.reject(error);
  };
  worker.onerror = (event) => abandon(new Error(event.message ?? "a worker could not start"));
  worker.onmessage = ({ data }) => {
    if (data.progress) onProgress?.(...data.progress);
    else if (data.error) calls.shift()?.reject(new Error(data.error));
    else calls.shift()?.resolve(data.result);
  };
  const call = (method, ...values) =>
    new Promise((resolve, reject) => {
      if (failure) throw failure;
      worker.postMessage({ method, values });
      calls.push({ resolve, reject });
    });
  return Object.assign(call, { abandon });
}

function serve(methods) {
  self.onmessage = async ({ data }) => {
    try {
      self.postMessage({ result: await methods[data.method](...data.values) });
    } catch (error) {
      self.postMessage({ error: error.message });
    }
  };
}

export async function load({ weights = beside(".qfw"), threads, variant, onProgress } = {}) {
  threads ??= Math.min(Math.ceil(navigator.hardwareConcurrency / 2), 8);
  if (!Number.isInteger(threads) || threads < 1) throw new Error(`'threads' cannot be ${threads}`);
  threads = self.crossOriginIsolated ? Math.min(threads, navigator.hardwareConcurrency) : 1;
  const source = weights instanceof Blob ? weights : new URL(weights, location.href).href;
  const worker = startWorker("qfuse"), call = connect(worker, onProgress);
  const close = () => {
    worker.terminate();
    call.abandon(new Error("the model is closed"));
  };
  try {
    variant = await call("open", source, threads, variant);
  } catch (error) {
    close();
    throw error;
  }
  let latest;
  return {
    variant,
    threads,
    close,
    async tokenize(text, special = false) {
      if (typeof text !== "string") throw new Error("the text must be a string");
      return call("tokenize", text, Boolean(special));
    },
    detokenize: (tokens) => call("detokenize", tokens),
    logits: (tokens) => call("logits", tokens),
    async *chat(messages, options = {}) {
      const own = (latest = {});
      await call("ask", JSON.stringify(messages), options);
      const request = () => {
        const piece = latest === own ? call("next") : Promise.reject(new Error("another chat began"));
        piece.catch(() => {}); // The caller may have stopped reading.
        return piece;
      };
      // The worker makes the next piece while the page shows this one.
      for (let coming = request(); coming; ) {
        const piece = await coming;
        coming = piece.ending ? null : request();
        yield piece;
      }
    },
  };
}

// The structs of the C API. A pointer is a Uint32.
const [U32, I32, I64, F32] = ["Uint32", "Int32", "BigInt64", "Float32"];
const OPTIONS = { size: U32, threads: I32, parallelFor: U32, parallelContext: U32, variant: U32 };
const SAMPLING = {
  size: U32, repetitionPenalty: F32, presencePenalty: F32, frequencyPenalty: F32, temperature: F32,
  topK: I32, topP: F32, minP: F32, seed: I64, biases: U32, biasCount: I64, stopTokens: U32,
  stopTokenCount: I64, minTokens: I64,
};
const CHAT = {
  size: U32, contextTokens: I64, maxTokens: I64, sampling: U32, stop: U32, stopCount: I64,
  variables: U32,
};
const PIECE = {
  size: U32, ending: I32, thought: U32, text: U32, thoughtSize: I64, textSize: I64,
  promptTokens: I64, reusedTokens: I64, answerTokens: I64, droppedTurns: I64,
};
const MODEL_INFO = { size: U32, hasLogits: I32, vocabulary: I64 };
const STRUCT_BYTES = 256; // More than any of them has.
const ENDINGS = [null, "stop token", "stop string", "max tokens", "no room"];
const BUFFER_TOO_SMALL = 17;

function instantiate(module, memory, threads, startThread) {
  const getTime = (address) => {
    const now = new Date();
    const date = [now.getFullYear(), now.getMonth() + 1, now.getDay(), now.getDate()];
    const time = [now.getHours(), now.getMinutes(), now.getSeconds()];
    new Uint16Array(memory.buffer, address >>> 0).set([...date, ...time]);
  };
  const env = { memory, count_cpus: () => threads, get_time: getTime, start_thread: startThread };
  return new WebAssembly.Instance(module, { env }).exports;
}

async function fetchOrFail(url) {
  const response = await fetch(url).catch((error) => ({ status: error.message }));
  if (!response.ok) throw new Error(`${url}: cannot be fetched: ${response.status}`);
  return response;
}

async function compile(wanted) {
  const last = await WebAssembly.compile(await (await fetchOrFail(beside(".wasm"))).arrayBuffer());
  for (const name of wanted ? [wanted] : VARIANTS) {
    if (name === VARIANTS.at(-1)) return [name, last];
    const [code] = WebAssembly.Module.customSections(last, name);
    if (code && WebAssembly.validate(code)) return [name, await WebAssembly.compile(code)];
  }
  throw new Error(`the variant '${wanted}' is not in ${NAME}.wasm, or not for this browser`);
}

/** Streams the weights to the end of the memory, so that they are never held twice. */
async function download(source, memory) {
  const response = source instanceof Blob ? new Response(source) : await fetchOrFail(source);
  const start = memory.buffer.byteLength, reader = response.body.getReader();
  let size = 0, total = source.size ?? Number(response.headers.get("Content-Length"));
  for (let part; !(part = await reader.read()).done; ) {
    const end = start + size + part.value.length;
    memory.grow(Math.max(Math.ceil((end - memory.buffer.byteLength) / PAGE_BYTES), 0));
    new Uint8Array(memory.buffer, start + size, part.value.length).set(part.value);
    size += part.value.length;
    // A server may send no length, or that of compressed bytes.
    total = Math.max(total, size, @WEIGHTS_BYTES@);
    self.postMessage({ progress: [size, total] });
  }
  return [start, size];
}

/** The C API, in the worker. Each call's arguments share one buffer. */
class Engine {
  async open(source, threads, wanted) {
    const [variant, module] = await compile(wanted);
    this.memory = new WebAssembly.Memory({ initial: FIRST_PAGES, maximum: MAX_PAGES, shared: true });
    const idle = Array.from({ length: threads - 1 }, () => connect(startWorker("qfuse-thread")));
    this.c = instantiate(module, this.memory, threads, (thread) => {
      const stack = this.c.qfuse_wasm_allocate(STACK_BYTES) >>> 0;
      if (stack) idle.pop()("run", thread, stack + STACK_BYTES);
      return stack !== 0;
    });
    const [start, size] = await download(source, this.memory);
    // A worker starts only while this one does not block, so all are waited for now.
    await Promise.all(idle.map((call) => call("start", module, this.memory)));
    this.prepare();
    const options = this.write(OPTIONS, { size: STRUCT_BYTES, threads }), result = this.take(8);
    this.check(this.c.qfuse_model_open_memory(this.c.model_module.value, start, size, options, result));
    this.model = this.read({ value: U32 }, result).value;
    return variant;
  }

  /** Makes room for a call's structs, and for so many more bytes. */
  prepare(bytes = 0) {
    if (!(this.capacity >= bytes + 8 * STRUCT_BYTES)) {
      this.c.qfuse_wasm_release(this.buffer ?? 0, this.capacity ?? 0);
      this.buffer = this.c.qfuse_wasm_allocate(bytes + PAGE_BYTES) >>> 0;
      this.capacity = this.buffer && bytes + PAGE_BYTES;
      if (!this.buffer) throw new Error("out of memory");
    }
    this.free = this.buffer;
  }

  take(bytes, values) {
    const address = this.free;
    this.free += Math.ceil(bytes / 8) * 8;
    new Uint8Array(this.memory.buffer, address, bytes).fill(0);
    if (values) new values.constructor(this.memory.buffer, address, values.length).set(values);
    return address;
  }

  putText(text) {
    const bytes = new TextEncoder().encode(text);
    return [this.take(bytes.length + 1, bytes), BigInt(bytes.length)];
  }

  putTokens(tokens) {
    if (!tokens?.every?.((token) => token === (token | 0))) throw new Error("tokens must be a list of ids");
    return [this.take(4 * tokens.length, Int32Array.from(tokens)), BigInt(tokens.length)];
  }

  getText(address, size) {
    const bytes = new Uint8Array(this.memory.buffer, address >>> 0);
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes.slice(0, size ?? bytes.indexOf(0)));
  }

  *fields(struct, address) {
    const view = new DataView(this.memory.buffer);
    for (const [name, type] of Object.entries(struct)) {
      const size = type === I64 ? 8 : 4;
      address = Math.ceil(address / size) * size;
      yield [view, name, type, address];
      address += size;
    }
  }

  write(struct, values, start = this.take(STRUCT_BYTES)) {
    for (const [view, name, type, address] of this.fields(struct, start)) {
      const value = values[name];
      if (value === undefined) continue;
      if (type !== F32 && !Number.isInteger(value)) throw new Error(`'${name}' must be an integer`);
      view[`set${type}`](address, type === I64 ? BigInt(value) : value, true);
    }
    return start;
  }

  read(struct, start) {
    const values = {};
    for (const [view, name, type, address] of this.fields(struct, start))
      values[name] = Number(view[`get${type}`](address, true));
    return values;
  }

  check(status) {
    if (status) throw new Error(this.getText(this.c.qfuse_last_error()));
  }

  tokenize(text, special, capacity = text.length + 16) {
    this.prepare(3 * text.length + 4 * capacity);
    const tokens = this.take(4 * capacity), result = this.take(8);
    const status = this.c.qfuse_tokenize(
      this.model, ...this.putText(text), special, tokens, BigInt(capacity), result);
    const { count } = this.read({ count: I64 }, result);
    if (status === BUFFER_TOO_SMALL) return this.tokenize(text, special, count);
    this.check(status);
    return Array.from(new Int32Array(this.memory.buffer, tokens, count));
  }

  /** Calls `use` with a new decoder or context. */
  withHandle(kind, use, ...values) {
    const result = this.take(8);
    this.check(this.c[`qfuse_${kind}_create`](this.model, ...values, result));
    const { handle } = this.read({ handle: U32 }, result);
    try {
      return use(handle);
    } finally {
      this.c[`qfuse_${kind}_destroy`](handle);
    }
  }

  detokenize(tokens) {
    this.prepare(4 * (tokens?.length ?? 0));
    return this.withHandle("decoder", (decoder) => {
      const result = this.take(16);
      this.check(this.c.qfuse_decode(decoder, ...this.putTokens(tokens), 1, result, result + 8));
      return this.getText(...Object.values(this.read({ text: U32, size: I64 }, result)));
    });
  }

  logits(tokens) {
    if (!tokens?.length) throw new Error("logits need a token or more");
    this.prepare();
    const info = this.write(MODEL_INFO, { size: STRUCT_BYTES });
    this.check(this.c.qfuse_model_describe(this.model, info));
    const { vocabulary } = this.read(MODEL_INFO, info);
    this.prepare(4 * (tokens.length + vocabulary));
    const logits = this.take(4 * vocabulary);
    return this.withHandle("context", (context) => {
      this.check(this.c.qfuse_eval(context, ...this.putTokens(tokens), logits));
      return new Float32Array(this.memory.buffer, logits, vocabulary).slice();
    }, BigInt(tokens.length));
  }

  ask(messages, { stop = [], variables = {}, seed = Math.floor(Math.random() * 2 ** 53), ...numbers }) {
    for (const [name, value] of Object.entries(numbers))
      if (!/^(maxTokens|contextTokens|temperature|top[KP]|minP|\w+Penalty)$/.test(name) ||
          !(name in CHAT || name in SAMPLING) || !["number", "undefined"].includes(typeof value))
        throw new Error(`a chat takes no option '${name}' of the type ${typeof value}`);
    const texts = [messages, JSON.stringify(variables), ...[stop].flat()];
    this.prepare(texts.reduce((bytes, text) => bytes + 3 * text.length + 16, 0));
    const [list, json, ...stops] = texts.map((text) => this.putText(text)[0]);
    const sampling = this.write(SAMPLING, { size: STRUCT_BYTES }), result = this.take(8);
    this.check(this.c.qfuse_model_sampling(this.model, sampling));
    const options = this.write(CHAT, {
      ...numbers,
      size: STRUCT_BYTES,
      sampling: this.write(SAMPLING, { ...numbers, seed }, sampling),
      stop: this.take(4 * stops.length, Uint32Array.from(stops)),
      stopCount: stops.length,
      variables: json,
    });
    if (this.chat) this.check(this.c.qfuse_chat_configure(this.chat, options));
    else this.check(this.c.qfuse_chat_create(this.model, options, result));
    this.chat ??= this.read({ handle: U32 }, result).handle;
    this.check(this.c.qfuse_chat_set(this.chat, list));
  }

  next() {
    this.prepare();
    const address = this.write(PIECE, { size: STRUCT_BYTES });
    this.check(this.c.qfuse_chat_next(this.chat, address));
    const { size, thoughtSize, textSize, ...piece } = this.read(PIECE, address);
    piece.thought = this.getText(piece.thought, thoughtSize);
    piece.text = this.getText(piece.text, textSize);
    return { ...piece, ending: ENDINGS[piece.ending] };
  }
}

if (globalThis.WorkerGlobalScope && self.name === "qfuse") serve(new Engine());
if (globalThis.WorkerGlobalScope && self.name === "qfuse-thread")
  serve({
    start(module, memory) {
      this.c = instantiate(module, memory, 1, () => false);
    },
    run(thread, stackEnd) {
      this.c.__stack_pointer.value = stackEnd;
      this.c.qfuse_wasm_run_thread(thread);
    },
  });
