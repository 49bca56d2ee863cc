// Limits how often the page repeats a read that is expensive on a large node.

/** A read waits this many times as long as the last read took. So a 2 s read is repeated after 20 s at the earliest. */
const restFactor = 10;

/** Repeats a read when the node has changed. Only one read runs at a time. */
export class Reader {
  #busy = false;
  #urgent = false;
  #seen = "";
  #endedAt = 0;
  #took = 0;
  #read;

  /** @param {() => Promise<void>} read */
  constructor(read) {
    this.#read = read;
  }

  /**
   * @param {string} state  of the node
   * @param {number} maxAge  after which it reads although that is the same
   * @param {boolean} atOnce
   */
  async poll(state, maxAge, atOnce) {
    const began = performance.now();
    const age = began - this.#endedAt;
    // Remember the request, because a read that is in progress may have begun before the change.
    this.#urgent ||= atOnce;
    const resting = age < restFactor * this.#took;
    const fresh = state === this.#seen && age < maxAge;
    const due = this.#urgent || (!resting && !fresh);
    if (this.#busy || !due) {
      return;
    }
    this.#busy = true;
    this.#urgent = false;
    this.#seen = state;
    await this.#read();
    this.#busy = false;
    this.#endedAt = performance.now();
    this.#took = this.#endedAt - began;
  }
}
