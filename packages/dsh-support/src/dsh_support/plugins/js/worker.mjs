// Makes the calls of `callBlocking`, and wakes the thread that waits for each.

import { parentPort } from 'node:worker_threads'
import { Python } from './relay.mjs'

parentPort.on('message', async ({ address, name, json, done, port }) => {
  const called = new Python({ address }).call(name, JSON.parse(json))
  port.postMessage(await called.then((answer) => ({ answer }), (error) => ({ fault: error.message })))
  Atomics.store(done, 0, 1)
  Atomics.notify(done, 0)
})
