// This file implements the legacy static properties of RegExp, such as RegExp.$1.

const { exec } = RegExp.prototype;
let lastMatch = Object.assign([""], { index: 0, input: "" });

RegExp.prototype.exec = function (text) {
  const match = exec.call(this, text);
  if (match) lastMatch = Object.assign([...match], { index: match.index, input: match.input });
  return match;
};

for (const [names, get] of [
  ...[1, 2, 3, 4, 5, 6, 7, 8, 9].map((group) => [[`$${group}`], () => lastMatch[group] ?? ""]),
  [["input", "$_"], () => lastMatch.input],
  [["lastMatch", "$&"], () => lastMatch[0]],
  [["lastParen", "$+"], () => lastMatch.slice(1).at(-1) ?? ""],
  [["leftContext", "$`"], () => lastMatch.input.slice(0, lastMatch.index)],
  [["rightContext", "$'"], () => lastMatch.input.slice(lastMatch.index + lastMatch[0].length)],
]) {
  for (const name of names) Object.defineProperty(RegExp, name, { get, configurable: true });
}
