const table = document.getElementById("trials");
const byText = new Intl.Collator(undefined, { numeric: true }).compare;

for (const heading of table ? table.querySelectorAll("th:has(button)") : []) {
  heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const body = table.tBodies[0];
    const rows = [...body.rows].map((row) => {
      const cell = row.cells[heading.cellIndex];
      return { row, text: cell.textContent.trim(), value: Number(cell.dataset.value ?? NaN) };
    });
    // Blank cells come last in both directions.
    rows.sort((a, b) =>
      !a.text - !b.text || sign * (isNaN(a.value - b.value) ? byText(a.text, b.text) : a.value - b.value));
    body.replaceChildren(...rows.map((each) => each.row));
  });
}
