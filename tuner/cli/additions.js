// What `tuner dashboard` changes in optuna-dashboard's page.

// optuna-dashboard 0.21 reads the empty answer to a saved note or a deleted page as JSON, and so takes it for a
// failure. It also drops the reason for a refusal.
const plainFetch = window.fetch;
window.fetch = async (...request) => {
  const answer = await plainFetch(...request);
  if (answer.status === 409) alert((await answer.clone().json()).reason);
  return answer.status === 204 ? Response.json({}) : answer;
};

// Strings become text, so a user's names are never read as markup.
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function table([header, ...rows]) {
  const line = (cells, tag) => element("tr", ...cells.map((cell) => element(tag, cell)));
  return element("table", line(header, "th"), ...rows.map((cells) => line(cells, "td")));
}

const box = Object.assign(element("div"), { id: "headline" });
let shown = "";

async function showHeadline() {
  const [, study = "", tab = ""] = location.pathname.match(/\/studies\/(\d+)\/?(.*)/) ?? [];
  const headline = await fetch(`/headline/${study}`).then((answer) => answer.json());
  if (!headline) return box.remove();
  box.classList.toggle("brief", tab !== "");
  if (!box.isConnected) document.querySelector("main > div")?.after(box);
  if (JSON.stringify(headline) === shown) return; // writing it again would undo a selection to copy
  shown = JSON.stringify(headline);
  box.replaceChildren(...headline.paragraphs.map((text) => element("p", `${text} `)));
  if (headline.table.length > 1) box.append(element("div", table(headline.table)));
}

// The trial table has the attributes after all the parameters, where they are off the screen.
const FIRST_ATTRIBUTES = ["winner", "arm", "task", "mean_reward", "std_reward", "source_trial"];
const columnStyle = document.head.appendChild(element("style"));

function orderColumns() {
  const cells = [...document.querySelectorAll("th.MuiTableCell-head")];
  const headers = cells.map((cell) => cell.textContent.replace(/sorted \w+$/, ""));
  const first = ["Number", "State", ...FIRST_ATTRIBUTES.map((name) => `UserAttribute ${name}`)];
  const rules = [];
  if (box.isConnected && headers.includes("UserAttribute phase")) {
    rules.push(`.MuiTable-root { display: grid !important; grid: auto / repeat(${headers.length}, max-content); }`);
    rules.push(".MuiTable-root > *, .MuiTable-root tr { display: grid !important; grid: auto / subgrid; }");
    rules.push(".MuiTable-root > *, .MuiTable-root tr { grid-column: 1 / -1; }");
    for (const [index, header] of headers.entries()) {
      const order = first.includes(header) ? first.indexOf(header) : first.length;
      rules.push(`.MuiTable-root tr > :nth-child(${index + 1}) { order: ${order}; }`);
    }
  }
  if (columnStyle.textContent !== rules.join("")) columnStyle.textContent = rules.join("");
}

setInterval(() => showHeadline().then(orderColumns, () => {}), 1000); // the server may have been stopped
