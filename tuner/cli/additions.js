// `tuner dashboard` puts each study's headline above its page.
async function showHeadline() {
  const study = location.pathname.match(/\/studies\/(\d+)/)?.[1] ?? "";
  const text = await fetch(`/headline/${study}`).then((answer) => answer.json());
  const box = document.getElementById("headline") ?? Object.assign(document.createElement("div"), { id: "headline" });
  box.textContent = text;
  if (!text) box.remove();
  else if (!box.isConnected) document.querySelector("main > div")?.after(box);
}
setInterval(() => showHeadline().catch(() => {}), 1000); // the server may have been stopped
