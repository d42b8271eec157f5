// Prints the command line with which srt would start a command. Its options come on stdin.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [folder, system] = process.argv.slice(2);
// Or srt runs `which` for the shell, and gives up after a second on a busy machine.
globalThis.Bun = { which: (path) => path };
const srt = await import(
  pathToFileURL(`${folder}/dist/sandbox/${system.toLowerCase()}-sandbox-utils.js`)
);
const options = JSON.parse(readFileSync(0, "utf8"));
process.stdout.write(await srt[`wrapCommandWithSandbox${system}`](options));
