import js from "@eslint/js";
import globals from "globals";

// Players' text must stay text.
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }));

export default [
  js.configs.recommended,
  { files: ["test/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  {
    files: ["src/**"],
    languageOptions: { globals: globals.browser },
    rules: { "no-restricted-properties": ["error", ...markup] },
  },
];
