// A table of any width. Names are never cut: they wrap, and the other columns make room for them.
import { useEffect } from "preact-hooks";
import { onSecondClick } from "app/gestures.js";
import { sum } from "app/numbers.js";
import { Name, html, useFirst, useSize } from "app/ui.js";

const [NAME_PART, NAME_PX, EDGES_PX] = [0.42, 280, 16];
const alphabet = new Intl.Collator("en", { numeric: true });

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: any) => any} cell
 * @property {(row: any) => any} [value] what it sorts by
 * @property {number} [width] none for the one column that takes the rest
 * @property {number} [spare] the higher, the sooner the column goes from a narrow table
 * @property {string} [kind] the class of its cells
 */

/** @returns {Column} */
export const numberColumn = (title, value, format, spare = 0, width = 84) => ({
  title,
  value,
  spare,
  width,
  kind: "number",
  cell: (row) => format(value(row)),
});

const capitalised = (word) => (/^p\d/.test(word) ? word : word[0].toUpperCase() + word.slice(1));

/** A column of figures that the terminal prints too. Each row has its text under `key`. */
export const textColumn = (title, key, spare, width) =>
  numberColumn(capitalised(title), (row) => row[key], (text) => text, spare, width);

/** Columns for rows that are lists of texts. The one at `nameAt` takes the spare room. */
export function textColumns(titles, nameAt, spare, widths = {}) {
  const columns = titles.map((title, at) => textColumn(title, at, spare[title], widths[title]));
  return columns.with(nameAt, { title: columns[nameAt].title, cell: (row) => html`<${Name} text=${row[nameAt]} />` });
}

/** `sort` is a column's title, with a minus in front for the largest first. Missing values come last. */
export function sortedRows(rows, columns, sort) {
  const { value } = columns.find(({ title }) => title === sort.replace(/^-/, "")) ?? {};
  if (!value) return rows;
  const direction = sort.startsWith("-") ? -1 : 1;
  const compare = (a, b) => (typeof a === "string" ? alphabet.compare(a, b) : a - b);
  const known = rows.filter((row) => value(row) != null).sort((a, b) => compare(value(a), value(b)) * direction);
  return [...known, ...rows.filter((row) => value(row) == null)];
}

function fitting(columns, width) {
  const kept = new Set(columns);
  const room = width - EDGES_PX - Math.min(width * NAME_PART, NAME_PX);
  for (const column of columns.filter(({ spare }) => spare).sort((a, b) => b.spare - a.spare)) {
    if (sum([...kept].map((each) => each.width)) > room) kept.delete(column);
  }
  return [...kept];
}

function Heading({ column: { title, kind, width, value }, sort, onSort }) {
  const order = sort === title ? "ascending" : sort === `-${title}` ? "descending" : null;
  const largestFirst = order ? order === "ascending" : kind === "number";
  const next = largestFirst ? `-${title}` : title;
  return html`
    <th class=${kind} style=${{ width: width && `${width}px` }} aria-sort=${order}>
      ${onSort && value ? html`<button onClick=${() => onSort(next)}>${title}</button>` : title}
    </th>`;
}

/** With `follow`, the selected row is always listed, and scrolls into view whenever `follow` changes. */
export function Table({ columns, rows, first = 200, isSelected, follow, onChoose, onOpen, sort, onSort }) {
  const { ref, width } = useSize();
  const { shown, more } = useFirst(rows, first);
  const selected = isSelected && rows.find(isSelected);
  if (follow != null && selected && !shown.includes(selected)) shown.push(selected);
  useEffect(() => {
    if (follow != null) ref.current.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
  }, [follow, width]);
  const visible = fitting(columns, width);
  const listeners = (row) =>
    onChoose && {
      tabIndex: 0,
      onKeyDown: (event) => event.key === "Enter" && onChoose(row),
      onClick() {
        onChoose(row);
        if (onOpen) onSecondClick(() => onOpen(row));
      },
    };
  return html`
    <div ref=${ref}>
      <table>
        <thead><tr>${visible.map((column) => html`<${Heading} ...${{ column, sort, onSort }} />`)}</tr></thead>
        <tbody>
          ${width > 0 && shown.map((row) => html`
            <tr aria-selected=${row === selected} ...${listeners(row)}>
              ${visible.map((column) => html`<td class=${column.kind}>${column.cell(row)}</td>`)}
            </tr>`)}
        </tbody>
      </table>
      ${more}
    </div>`;
}
