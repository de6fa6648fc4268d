function show(target) {
  const chosen = target.closest("[data-box]");
  if (!chosen) return;
  const section = chosen.closest("section");
  const box = section.querySelector(`.box[data-box="${chosen.dataset.box}"]`);
  document.querySelector(".selected")?.classList.remove("selected");
  box.classList.add("selected");
  if (chosen !== box) box.scrollIntoView({ block: "center" });
  const panel = section.querySelector(`[data-panel="${chosen.dataset.box}"]`);
  document.getElementById("panel").replaceChildren(panel.cloneNode(true));
}

document.addEventListener("click", (event) => show(event.target));
document.addEventListener("keydown", (event) => event.key === "Enter" && show(event.target));
