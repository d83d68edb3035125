// Carries messages between a plugin and its Python side, whose end is bridge.py.
//
// A plugin that throws or leaves a promise rejected can stop the harness, so failures here become
// warnings. Stdout may carry the harness's JSON-RPC stream, so nothing writes to it.

import { spawn } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { connect } from 'node:net'
import { createInterface } from 'node:readline'
import { MessageChannel, receiveMessageOnPort, Worker } from 'node:worker_threads'

const SILENCE_MS = 60_000
// The longest that the whole harness waits for Python. Its SDK gives it 30 s to start.
const BLOCKING_MS = 10_000
const MAX_BODY_BYTES = 2 ** 20

/** Runs `host(ctx, python)`. The plugin has a `command` to start, or the `address` of a running side. */
export async function attach(ctx, host, plugin) {
  const python = new Python(plugin)
  try {
    ctx.effect(() => () => python.stop())
    await host(ctx, python)
    await python.ready()
  } catch (error) {
    python.warn(error.message)
  }
}

export class Python {
  #address
  #starting
  #ready
  #child
  #worker
  #lastWarning
  #isStopped = false

  constructor(plugin) {
    this.plugin = plugin
    this.#address = plugin.address
  }

  warn(message) {
    if (message !== this.#lastWarning) console.error(`${this.plugin.program}: ${message}`)
    this.#lastWarning = message
  }

  stop() {
    this.#isStopped = true
    this.#worker?.terminate()
    this.#child?.stdin.end()
    // Only a Python that is running sees its input end.
    if (!this.#address) this.#child?.kill('SIGKILL')
    else if (process.platform !== 'win32') this.#child?.kill('SIGCONT')
  }

  /** Waits for the first start, unless it is slow. A failure is a warning. */
  ready() {
    return (this.#ready ??= unless(AbortSignal.timeout(BLOCKING_MS), this.locate()).catch((error) =>
      this.warn(error.name === 'TimeoutError' ? 'Python is slow to start, and dsh goes on meanwhile' : error.message),
    ))
  }

  /** Where Python listens. It is started if it is not running, and ends when its input does. */
  async locate() {
    if (this.#isStopped) throw new Error('the plugin has been unloaded')
    return (this.#address ??= await (this.#starting ??= this.#start()))
  }

  #start() {
    const { command, program, edition, row } = this.plugin
    // With the whole environment, since a key may be in it.
    const child = (this.#child = spawn(command[0], command.slice(1)))
    const deadline = setTimeout(() => child.kill('SIGKILL'), SILENCE_MS).unref()
    let lastWords
    child.stdin.on('error', () => {}).write(line({ edition, row: row ?? {} }))
    createInterface({ input: child.stderr }).on('line', (said) => this.warn((lastWords = said)))
    return new Promise((resolve, reject) => {
      createInterface({ input: child.stdout }).on('line', (said) => {
        if (!said.startsWith('{"port"')) return
        clearTimeout(deadline)
        resolve(said)
      })
      child.on('error', (error) => (lastWords = `${error.message}; run "${program} dsh install" again`))
      child.on('close', (status, signal) => {
        if (this.#address && !this.#isStopped) this.warn(`Python ended (${signal ?? status}), and will be started again`)
        this.#address = this.#starting = undefined
        reject(new Error(`Python did not start: ${lastWords ?? `exit status ${status}`}`))
      })
    }).then(JSON.parse)
  }

  /** An exchange with one handler. Close it when done, which cancels the handler if it still runs. */
  async open(name, message, { signal, silenceMs = SILENCE_MS } = {}) {
    const silent = new AbortController()
    const watchdog = setTimeout(() => silent.abort(new Error('Python has stopped answering')), silenceMs).unref()
    const ended = AbortSignal.any(signal ? [signal, silent.signal] : [silent.signal])
    const { port, token } = await unless(ended, this.locate())
    watchdog.refresh()
    // A frozen Python would hold up every later call too. The next one starts another.
    const child = this.#child
    silent.signal.onabort = () => child?.kill('SIGKILL')
    const socket = connect({ host: '127.0.0.1', port, noDelay: true }).setEncoding('utf8')
    const close = () => (clearTimeout(watchdog), ended.removeEventListener('abort', close), socket.destroy())
    ended.addEventListener('abort', close)
    socket.on('error', () => {}).write(line(token) + line(name) + line(message))

    async function* read() {
      let partial = ''
      for await (const text of socket) {
        watchdog.refresh()
        const lines = text.split('\n')
        lines[0] = partial + lines[0]
        partial = lines.pop()
        yield* lines.filter(Boolean)
      }
    }
    const lines = read()
    async function receive() {
      const { value, cause } = await lines.next().catch((error) => ({ cause: error.message }))
      ended.throwIfAborted()
      if (!value) throw new Error(`Python cannot be reached: ${cause ?? 'it hung up'}`)
      const received = JSON.parse(value)
      if (received?.fault) throw new Error(received.fault)
      return received
    }
    return { receive, close, send: (next) => void socket.write(line(next)) }
  }

  /** One message and its answer. */
  async call(name, message, options) {
    const channel = await this.open(name, message, options)
    return channel.receive().finally(channel.close)
  }

  /** Prepares for `callBlocking`. The worker's script is read now, and an uninstall deletes it. */
  startWorker() {
    if (this.#worker) return
    this.#worker = new Worker(new URL('worker.mjs', import.meta.url), { execArgv: [] })
    this.#worker.on('error', (error) => ((this.#worker = undefined), this.warn(error.message))).unref()
  }

  /** As `call`, for a method that must be synchronous. A worker calls while this thread waits. */
  callBlocking(name, message) {
    if (!this.#address) {
      this.locate().catch((error) => this.warn(error.message))
      throw new Error('Python is not running')
    }
    this.startWorker()
    const done = new Int32Array(new SharedArrayBuffer(4))
    const { port1, port2 } = new MessageChannel()
    this.#worker.postMessage({ address: this.#address, name, json: line(message), done, port: port2 }, [port2])
    if (Atomics.wait(done, 0, 0, BLOCKING_MS) === 'timed-out') this.#child?.kill('SIGKILL')
    const { answer, fault } = receiveMessageOnPort(port1)?.message ?? { fault: 'Python has stopped answering' }
    port1.close()
    if (fault) throw new Error(fault)
    return answer
  }

  /** Answers the plugin's route from the handler `page`, in a profile that serves the web. */
  servePage(ctx, details = () => ({})) {
    const { route, name } = this.plugin
    ctx.inject(['webServer', 'connection'], (ctx) => {
      const answer = async (request) => {
        // A plugin's route escapes the harness's own guard. Where there is no login, Python checks.
        const loggedIn = Boolean(ctx.connection.requestRejection)
        const rejection = loggedIn && ctx.connection.requestRejection(request)
        if (rejection) return { status: rejection }
        const body = await readBody(request)
        if (!body) return { status: 413, headers: { connection: 'close' } }
        const { method, headers, url, socket } = request
        const asked = { method, headers, path: url.slice(route.length), body: body.toString('base64') }
        return this.call('page', { ...asked, ...details(), peer: socket.remoteAddress ?? '', loggedIn })
      }
      const handler = (request, response) =>
        answer(request)
          .catch((error) => (this.warn(error.message), { status: 503 }))
          .then(({ status, headers, body = '' }) => response.writeHead(status, headers).end(Buffer.from(body, 'base64')))
          .catch(() => response.destroy())
      try {
        ctx.effect(() => ctx.webServer.register({ kind: 'prefix', path: route, handler }))
        // The harness reads this script from disk for each visit, and its whole page fails if the
        // plugin has been uninstalled meanwhile. So it is served from memory.
        const script = readFileSync(new URL('client.js', import.meta.url))
        const headers = { 'content-type': 'text/javascript; charset=utf-8', 'cache-control': 'no-cache' }
        const sendScript = (_, response) => response.writeHead(200, headers).end(script)
        ctx.effect(() => ctx.webServer.register({ kind: 'exact', path: `/plugins/${name}/client.js`, handler: sendScript }))
      } catch (error) {
        this.warn(`${route} is not served: ${error.message}`)
      }
    })
  }
}

/** Python takes no half of a surrogate pair, which cutting a tool's output can leave. */
function line(message) {
  return `${JSON.stringify(message, (_, value) => value?.toWellFormed?.() ?? value)}\n`
}

/** The promise's outcome, unless the signal comes first. */
function unless(signal, promise) {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason)
    if (signal.aborted) abort()
    signal.addEventListener('abort', abort)
    promise.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort))
  })
}

/** Nothing, if it is too large. */
async function readBody(request) {
  const parts = []
  let size = 0
  for await (const part of request.iterator({ destroyOnReturn: false })) {
    if ((size += part.length) > MAX_BODY_BYTES) return
    parts.push(part)
  }
  return Buffer.concat(parts)
}
