// Builds and lays out tables, for as many seconds as the address has after its #.
"use strict";

const end = performance.now() + 1000 * Number(location.hash.slice(1));
while (performance.now() < end) {
  const numbers = Array.from({ length: 300 }, Math.random).sort();
  const rows = numbers.map((x) => `<tr><td>${x.toLocaleString()}<td>${JSON.stringify({ x })}`);
  document.body.textContent = "";
  document.body.insertAdjacentHTML("beforeend", `<table>${rows.join("")}</table>`);
  document.title = String(document.body.offsetHeight);
}
