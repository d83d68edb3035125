// What the plugins use of the harness, and no more. Chunks and events are shaped as the harness's.

import { createServer } from 'node:http'
import { pathToFileURL } from 'node:url'

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms))

export async function until(condition) {
  while (!(await condition())) await sleep(20)
}

export async function load(entry, row) {
  const listeners = {}
  const disposers = []
  const ctx = {
    on: (event, listener) => (listeners[event] = listener),
    effect: (start) => disposers.push(start()),
    get: (name) => ctx[name],
    provide: (name, service) => (ctx[name] = service),
    inject: (_, work) => work(ctx),
    connection: {},
    webServer: {
      register({ kind, path, handler }) {
        // The other route is the plugin's script, which only a browser asks for.
        if (kind !== 'prefix') return () => {}
        const server = createServer(handler).listen(0, '127.0.0.1')
        const ready = new Promise((resolve) => server.on('listening', resolve))
        ctx.visit = (rest, options) => ready.then(() => fetch(`http://127.0.0.1:${server.address().port}${path}${rest}`, options))
        return () => server.close().closeAllConnections()
      },
    },
    llm: {
      listProviders: () => [],
      /** Set `adapter` to an async generator function of the request. */
      stream(request) {
        const next = () => ctx.llm.adapter(request)
        return listeners['llm/stream']?.(request, next) ?? next()
      },
    },
    emit: (event, ...details) => listeners[event](...details),
    dispose: () => disposers.forEach((dispose) => dispose()),
  }
  await (await import(pathToFileURL(entry).href)).apply(ctx, row)
  return ctx
}
