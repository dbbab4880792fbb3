// Starts `typedtensor lsp` in the user's interpreter. All the work is done there.
const { execFile } = require("node:child_process");
const { promisify } = require("node:util");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

// With `-P`, Python imports none of the workspace's files in the place of a standard module.
const SERVER = ["-P", "-m", "typedtensor", "lsp"];
const PROBE = `
from importlib.util import find_spec
print(next((name for name in ("typedtensor", "pygls") if find_spec(name) is None), ""))
`;

let client;
let restarts = Promise.resolve();
let complaint;

async function pythonExtension() {
  return vscode.extensions.getExtension("ms-python.python")?.activate();
}

async function interpreter() {
  const named = vscode.workspace.getConfiguration("typedtensor").get("python");
  const environments = named ? undefined : (await pythonExtension())?.environments;
  if (!environments) {
    return named || (process.platform === "win32" ? "python" : "python3");
  }
  const selected = environments.getActiveEnvironmentPath(vscode.workspace.workspaceFolders?.[0]);
  const resolved = await environments.resolveEnvironment(selected);
  return resolved?.executable.uri?.fsPath ?? selected.path;
}

// What to tell the user, if this Python cannot run the server.
async function whatIsMissing(python) {
  let missing;
  try {
    missing = (await promisify(execFile)(python, ["-P", "-c", PROBE])).stdout.trim();
  } catch {
    return `${python} is not Python 3.11 or newer. Select the interpreter that has typedtensor.`;
  }
  if (missing === "typedtensor") {
    return (
      `${python} does not have typedtensor. Select the interpreter that has it, or run this ` +
      `in a clone of typedtensor: ${python} -m pip install ".[lsp]"`
    );
  }
  return missing ? `The server needs pygls. Run: ${python} -m pip install pygls` : undefined;
}

// Once, and only for code that uses the library: other Python projects are left in peace.
async function complainAbout(document) {
  if (!complaint || document.languageId !== "python" || !document.getText().includes("typedtensor")) {
    return;
  }
  const message = `typedtensor: ${complaint}`;
  complaint = undefined;
  if (await vscode.window.showWarningMessage(message, "Try Again")) {
    restart();
  }
}

async function stop() {
  const running = client;
  client = undefined;
  if (running?.isRunning()) {
    await running.dispose();
  }
}

async function start() {
  const python = await interpreter();
  complaint = await whatIsMissing(python);
  if (complaint) {
    vscode.workspace.textDocuments.forEach(complainAbout);
    return;
  }
  const schemes = ["file", "untitled", "vscode-notebook-cell"];
  client = new LanguageClient(
    "typedtensor",
    { command: python, args: SERVER },
    { documentSelector: schemes.map((scheme) => ({ scheme, language: "python" })) },
  );
  await client.start();
}

// One at a time, so that a quick change of interpreter leaves one server.
function restart() {
  restarts = restarts.then(stop).then(start).catch(console.error);
  return restarts;
}

async function activate(context) {
  context.subscriptions.push(
    vscode.commands.registerCommand("typedtensor.restart", restart),
    vscode.workspace.onDidOpenTextDocument(complainAbout),
    vscode.workspace.onDidSaveTextDocument(complainAbout),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("typedtensor.python")) {
        restart();
      }
    }),
  );
  const environments = (await pythonExtension())?.environments;
  if (environments) {
    context.subscriptions.push(environments.onDidChangeActiveEnvironmentPath(restart));
  }
  await restart();
}

module.exports = { activate, deactivate: stop };
