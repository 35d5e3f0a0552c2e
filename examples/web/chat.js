const [log, progress, status, form, question, send] =
  ["log", "progress", "status", "form", "question", "send"].map((id) => document.getElementById(id));
const messages = [];
let model, isAnswering = false, wantsStop = false;

function say(text, isError = false) {
  status.textContent = text;
  status.className = isError ? "error" : "";
}

// Text goes into the page only as text nodes, so that nothing the model writes becomes HTML.
function addEntry(className, text = "") {
  const entry = Object.assign(document.createElement("div"), { className, textContent: text });
  return log.appendChild(entry);
}

async function answer(content) {
  addEntry("user", content);
  const thought = addEntry("thought"), text = addEntry("assistant");
  const asked = [...messages, { role: "user", content }];
  let start;
  say("Reading…");
  for await (const piece of model.chat(asked)) {
    if (piece.thought) thought.append(piece.thought);
    if (piece.text) text.append(piece.text);
    log.scrollTop = log.scrollHeight;
    start ??= performance.now();
    const speed = (1000 * (piece.answerTokens - 1)) / Math.max(performance.now() - start, 1);
    say(`${piece.answerTokens} tokens, ${Math.max(speed, 0).toFixed(0)} a second`);
    if (wantsStop) break;
  }
  messages.push(asked.at(-1), { role: "assistant", content: text.textContent });
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const content = question.value.trim();
  wantsStop = isAnswering;
  if (isAnswering || !content) return;
  [isAnswering, question.value, send.textContent] = [true, "", "Stop"];
  const shown = log.children.length;
  await answer(content).catch((error) => {
    // The model has not kept the message, so it goes back for editing.
    while (log.children.length > shown) log.lastChild.remove();
    question.value ||= content;
    say(error.message, true);
  });
  [isAnswering, send.textContent] = [false, "Send"];
};

try {
  const { load } = await import("./model.js");
  model = await load({
    onProgress(loaded, total) {
      progress.value = loaded / total;
      say(`Loading the weights: ${(loaded / 1e6).toFixed(0)} of ${(total / 1e6).toFixed(0)} MB`);
    },
  });
  say(`Ready: ${model.variant}, ${model.threads} ${model.threads > 1 ? "threads" : "thread"}`);
  send.disabled = false;
} catch (error) {
  say(error.message, true);
}
progress.hidden = true;
