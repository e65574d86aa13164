// This module keeps the tab's API key, and shows the dialog in which the user enters, changes or forgets it.

import { $ } from "./dom.js";

const STORAGE_KEY = "orchestrator.key";
const [dialog, form, openButton] = [$("#api-key-dialog"), $("#api-key-dialog form"), $("#change-key")];
let pendingPrompt;

export const getApiKey = () => sessionStorage.getItem(STORAGE_KEY);

/** Show the dialog and store its outcome. Return whether the key was replaced or forgotten. */
async function showDialog({ isRequired, wasRejected = false }) {
  $("h2", form).textContent = isRequired ? "This server asks for an API key" : "Change the API key";
  $(".error", form).hidden = !wasRejected;
  for (const button of form.querySelectorAll("[formnovalidate]")) button.hidden = isRequired;
  form.reset();
  dialog.returnValue = "";
  dialog.setAttribute("closedby", isRequired ? "none" : "any");
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue === "save") sessionStorage.setItem(STORAGE_KEY, form.elements.key.value.trim());
  if (dialog.returnValue === "forget") sessionStorage.removeItem(STORAGE_KEY);
  form.reset();
  openButton.hidden = !getApiKey();
  return Boolean(dialog.returnValue);
}

/** Ask for a key because the server refused `rejectedKey`. Concurrent requests share one prompt. */
export async function promptForApiKey(rejectedKey) {
  if (rejectedKey !== getApiKey()) return;
  await (pendingPrompt ??= showDialog({ isRequired: true, wasRejected: Boolean(rejectedKey) }));
  pendingPrompt = undefined;
}

openButton.hidden = !getApiKey();
openButton.onclick = async () => {
  // The reload removes everything that the previous key was allowed to see.
  if (await showDialog({ isRequired: false })) location.replace(location.pathname);
};
