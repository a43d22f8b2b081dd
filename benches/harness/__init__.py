"""The benchmark: `rows` say what to measure, `servers` start what is measured, `load` drives it."""
