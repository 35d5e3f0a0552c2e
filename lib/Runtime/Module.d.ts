export interface LoadOptions {
  /** By default, the .qfw beside this module. */
  weights?: string | URL | Blob;
  /** Over 1 only where the page is cross-origin isolated. By default, half of the CPUs, up to 8. */
  threads?: number;
  /** By default, the best that the browser runs. */
  variant?: "wasm32-relaxed" | "wasm32-simd";
  onProgress?: (loadedBytes: number, totalBytes: number) => void;
}

export interface Message {
  role: string;
  content: unknown;
  [key: string]: unknown;
}

/** What is left out is as the checkpoint asks. The seed is then random. */
export interface ChatOptions {
  maxTokens?: number;
  contextTokens?: number;
  temperature?: number;
  topK?: number;
  topP?: number;
  minP?: number;
  repetitionPenalty?: number;
  presencePenalty?: number;
  frequencyPenalty?: number;
  seed?: number;
  stop?: string[];
  /** For the chat template, such as `{ enable_thinking: false }`. */
  variables?: Record<string, unknown>;
}

/** What one token adds. Both strings are plain text, and may be empty. */
export interface Piece {
  text: string;
  thought: string;
  ending: null | "stop token" | "stop string" | "max tokens" | "no room";
  promptTokens: number;
  reusedTokens: number;
  answerTokens: number;
  droppedTurns: number;
}

export interface Model {
  readonly variant: string;
  readonly threads: number;
  /** One answer at a time. What a prompt shares with the last one is not evaluated again. */
  chat(messages: Message[], options?: ChatOptions): AsyncGenerator<Piece, void>;
  /** With `special`, spellings of control tokens become those tokens. */
  tokenize(text: string, special?: boolean): Promise<number[]>;
  detokenize(tokens: number[]): Promise<string>;
  /** The logits that follow these tokens. */
  logits(tokens: number[]): Promise<Float32Array>;
  /** Ends the workers, and frees the memory. */
  close(): void;
}

export function load(options?: LoadOptions): Promise<Model>;
