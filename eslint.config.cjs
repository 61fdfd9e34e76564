const js = require("@eslint/js");
const globals = require("globals");

const PAGES = ["supervisor/studio/pages/*.js"];

module.exports = [
  { ignores: ["target/"] },
  js.configs.recommended,
  { ignores: PAGES, languageOptions: { globals: globals.node } },
  { files: [...PAGES, "tests/suite/studio/*.mjs"], languageOptions: { globals: globals.browser } },
];
