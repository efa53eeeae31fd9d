"use strict";
// The planner's answer for every stop is already in the page. This only picks one.
const form = document.getElementById("controls");

function showStop() {
  const sliders = [...form.querySelectorAll("input")];
  const values = sliders.map((slider) => {
    const value = Number(slider.dataset.stops.split(" ")[slider.value]);
    const words = value.toLocaleString("en-US");
    document.getElementById(`${slider.id}-shown`).textContent = words;
    slider.setAttribute("aria-valuetext", words);
    return value;
  });
  const answer = document.getElementById("answer");
  answer.replaceChildren(document.getElementById(`at-${values.join("-")}`).content.cloneNode(true));
  const moved = sliders.some((slider) => slider.value !== slider.defaultValue);
  form.querySelector("button").disabled = !moved;
  document.getElementById("notice").hidden = !moved;
  return answer.querySelector("h1").textContent;
}

if (form) {
  const announce = () => (document.getElementById("announcer").textContent = showStop());
  form.hidden = false;
  form.addEventListener("input", announce);
  form.querySelector("button").addEventListener("click", (event) => {
    event.preventDefault();
    for (const slider of form.querySelectorAll("input")) slider.value = slider.defaultValue;
    announce();
  });
  showStop();
}

document.body.classList.add("scripted");
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (link && location.href.startsWith("about:")) {
    // In a notebook's frame, a link would lead to the notebook itself.
    event.preventDefault();
    document.getElementById(link.hash.slice(1)).scrollIntoView();
  }
  const button = event.target.closest("button.copy");
  if (button) {
    // Unlike the clipboard API, this needs no permission, so it works from a file and in a frame.
    getSelection().selectAllChildren(button.closest(".code").querySelector("pre"));
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }
});
