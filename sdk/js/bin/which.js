// Prints the path of the `touba` that the SDK would start.
import { findCommand, isTheScript } from "../src/program.js";

const command = findCommand();
if (command === null || isTheScript(command)) {
  console.error(`touba: the programs are not installed. Run: npm install touba-linux-${process.arch}`);
  process.exitCode = 125;
} else {
  console.log(command);
}
