// A binary heap that returns the item with the lowest `priority` first.

export class MinHeap {
  #items = [];

  push(item) {
    let index = this.#items.length;
    for (let parent; index > 0 && this.#items[(parent = (index - 1) >> 1)].priority > item.priority; index = parent)
      this.#items[index] = this.#items[parent];
    this.#items[index] = item;
  }

  pop() {
    const [items, first, last] = [this.#items, this.#items[0], this.#items.pop()];
    if (!items.length) return first;
    let index = 0;
    for (let child = 1; child < items.length; index = child, child = 2 * index + 1) {
      if (items[child + 1]?.priority < items[child].priority) child++;
      if (items[child].priority >= last.priority) break;
      items[index] = items[child];
    }
    items[index] = last;
    return first;
  }
}
