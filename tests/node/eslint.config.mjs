// Paths are relative to the repository's root, where `npm run lint` starts ESLint.

import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["src/admin/dashboard/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["tests/{node,stacks}/*.mjs", "src/middleware/*.cjs"], languageOptions: { globals: globals.node } },
];
