// The browser's half of upload.py. Each piece is sent once the kernel has confirmed the one before.
const PIECE = 2 ** 21;
const LABEL = "Upload a file";

function render({ model, el }) {
  const button = Object.assign(document.createElement("button"), {
    className: "jupyter-widgets jupyter-button widget-button",
    textContent: LABEL,
  });
  const input = Object.assign(document.createElement("input"), { type: "file", accept: model.get("accept"), hidden: true });
  const problem = Object.assign(document.createElement("span"), { role: "status" });
  let confirm = () => {};
  model.on("msg:custom", () => confirm());

  async function send(file) {
    const most = model.get("most_bytes");
    if (file.size > most) throw new Error(`it has over ${most.toLocaleString("en")} bytes. Use a sample of its rows.`);
    let start = 0;
    do {
      button.textContent = `Sending: ${Math.floor((100 * start) / (file.size || 1))}%`;
      const piece = await file.slice(start, start + PIECE).arrayBuffer();
      await new Promise((resolve) => {
        confirm = resolve;
        model.send({ name: file.name, size: file.size, start }, undefined, [piece]);
      });
      start += PIECE;
    } while (start < file.size);
  }

  button.onclick = () => input.click();
  input.onchange = async () => {
    const [file] = input.files;
    if (!file) return;
    button.disabled = true;
    problem.textContent = "";
    await send(file).catch((error) => (problem.textContent = `Cannot upload ${file.name}: ${error.message}`));
    Object.assign(button, { disabled: false, textContent: LABEL });
    input.value = "";
  };
  el.append(button, input, problem);
}

export default { render };
