// One byte of a message can become an object of 56 bytes or more, so its size alone does not bound the heap.
export const maxValues = 2 ** 24
export const maxObjects = 2 ** 22

/** V8 hashes a longer string by its length alone. */
export const maxHashedLength = 16_383
/** How many keys may fall into one bucket of a hash table, where each is compared with all before it. */
export const maxCollisions = 128
