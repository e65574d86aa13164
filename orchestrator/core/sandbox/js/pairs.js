// Pairs is the ordered list of names and values that Headers, FormData and URLSearchParams extend.

class Pairs {
  #pairs = [];

  // Subclasses override these methods to normalize names and values, and to observe changes.
  _name(name) {
    return String(name);
  }

  _value(value) {
    return String(value);
  }

  _replace(pairs) {
    this.#pairs = pairs;
  }

  _extend(source) {
    for (const [name, value] of source[Symbol.iterator] ? source : Object.entries(source)) this.append(name, value);
  }

  _changed() {}

  append(name, ...value) {
    this.#pairs.push([this._name(name), this._value(...value)]);
    this._changed();
  }

  set(name, ...value) {
    const firstIndex = this.#pairs.findIndex(([key]) => key === this._name(name));
    if (firstIndex < 0) return this.append(name, ...value);
    this.#pairs[firstIndex] = [this._name(name), this._value(...value)];
    this.#pairs = this.#pairs.filter(([key], index) => index === firstIndex || key !== this._name(name));
    this._changed();
  }

  delete(name, value) {
    const isMatch = ([key, item]) => key === this._name(name) && (value === undefined || item === String(value));
    this.#pairs = this.#pairs.filter((pair) => !isMatch(pair));
    this._changed();
  }

  getAll(name) {
    return this.#pairs.filter(([key]) => key === this._name(name)).map(([, value]) => value);
  }

  get(name) {
    return this.getAll(name)[0] ?? null;
  }

  has(name, value) {
    return this.getAll(name).some((item) => value === undefined || item === String(value));
  }

  entries() {
    return this.#pairs.values().map((pair) => [...pair]);
  }

  keys() {
    return this.entries().map(([name]) => name);
  }

  values() {
    return this.entries().map(([, value]) => value);
  }

  forEach(callback) {
    for (const [name, value] of this) callback(value, name, this);
  }

  [Symbol.iterator]() {
    return this.entries();
  }
}

return { Pairs };
