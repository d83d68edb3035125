// Holds the head of each model stream while Python reads it, and makes the attempts that Python
// orders. What is delivered are the harness's own chunks, and Python sees none after the release.

import { randomUUID } from 'node:crypto'

const SOURCE = 'dsh-policy'
// Every request waits for Python, so a frozen one is given up soon.
const SILENCE_MS = 10_000
// On the requests that we send. It survives another listener's copy, which a WeakSet would miss.
const OURS = Symbol.for('dsh-policy.sent')

export default function host(ctx, python) {
  async function* guarded(request, next) {
    const { model, sessionId, purpose, tools, signal } = request
    const attempts = []
    let channel, chosen, copy, isHeld = true

    function send(append) {
      const number = attempts.length
      // `next` sends only the request as it stands, and only once.
      const isPlain = !number && !append.system && !append.user
      if (!isPlain) copy ??= { ...appended(request, append), [OURS]: true }
      const start = (own) =>
        isPlain ? next() : ctx.get('llm').stream({ ...copy, signal: AbortSignal.any(signal ? [signal, own] : [own]) })
      attempts.push(new Attempt(start, () => isHeld, (chunk) => channel.send({ attempt: number, chunk })))
    }

    try {
      const hasTools = tools?.length > 0
      channel = await python.open('hold', { model, sessionId, purpose, hasTools }, { signal, silenceMs: SILENCE_MS })
      while (!chosen) {
        const order = await channel.receive()
        if (order.type === 'send') send(order.append)
        else chosen = attempts[order.attempt]
      }
    } catch (error) {
      if (!signal?.aborted) {
        python.warn(`a reply goes unchecked: ${error.message}`)
        // Any attempt but the last is a whole refusal, while a retry may yet fail.
        chosen = attempts.at(-2) ?? attempts[0]
      }
    }
    isHeld = false
    channel?.close()
    for (const attempt of attempts) if (attempt !== chosen) attempt.close()
    if (chosen) yield* chosen.deliver()
    else if (!attempts.length) yield* next()
    else yield { type: 'finish', reason: { kind: 'aborted', failure: { code: 'ABORTED', message: 'the request was cancelled' } } }
  }

  ctx.on('llm/stream', (request, next) => (request[OURS] ? next() : guarded(request, next)), { global: true })
}

class Attempt {
  #abort = new AbortController()
  #held = []
  #stream
  #holding
  #thrown
  #hasEnded = false

  /** Reports each chunk for as long as the stream is held, and then its end, as undefined. */
  constructor(start, isHeld, report) {
    const hold = async () => {
      this.#stream = start(this.#abort.signal)[Symbol.asyncIterator]()
      while (isHeld() && !this.#hasEnded) {
        const { value, done } = await this.#stream.next()
        if (done) this.#hasEnded = true
        else this.#held.push(value)
        if (isHeld()) report(done ? undefined : value)
      }
    }
    this.#holding = hold().catch((error) => {
      this.#thrown = { error }
      if (isHeld()) report()
    })
  }

  async *deliver() {
    try {
      yield* this.#held.splice(0)
      // The read that was under way at the release.
      await this.#holding
      yield* this.#held.splice(0)
      if (this.#thrown) throw this.#thrown.error
      if (!this.#hasEnded) yield* { [Symbol.asyncIterator]: () => this.#stream }
    } finally {
      this.close()
    }
  }

  close() {
    this.#abort.abort()
    this.#holding.then(() => this.#stream?.return?.()).catch(() => {})
  }
}

/** Newer builds keep the system prompt among the messages, where the last one is in force. */
function appended(request, { system, user }) {
  const copy = { ...request, messages: [...request.messages] }
  const { messages } = copy
  const textOf = (message) => message.content.map(({ text }) => text ?? '').join('')
  const extended = (text) => (!text ? system : `\n\n${text}`.endsWith(`\n\n${system}`) ? text : `${text}\n\n${system}`)
  if (system) {
    const last = messages.findLastIndex(({ role }) => role === 'system')
    if (last < 0) copy.system = extended(copy.system)
    else messages[last] = { ...messages[last], content: [{ type: 'text', text: extended(textOf(messages[last])) }] }
  }
  // A prefill has to stay last.
  const end = messages.findLastIndex(({ role }) => role !== 'assistant') + 1
  if (user && !(messages[end - 1]?.role === 'user' && `\n\n${textOf(messages[end - 1])}`.endsWith(`\n\n${user}`))) {
    messages.splice(end, 0, { id: randomUUID(), role: 'user', content: [{ type: 'text', text: user }], source: { kind: SOURCE } })
  }
  return copy
}
