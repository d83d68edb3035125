// The plugin that DeepSeek Harness loads. It shows each finished turn to the Python reviewer, lends
// it the agent's own model, and hands its feedback to the agent. Python makes every decision.
//
// Its config is either {url, token} of a reviewer that is running, or {command} to start one.
// Stdout may carry the harness's JSON-RPC stream, so nothing here writes to it.

import { spawn } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { request } from 'node:http'
import { createInterface } from 'node:readline'

export const name = 'dsh-reviewer'
export const inject = ['llm']

// Beyond the longest review that the settings allow.
const SILENCE_MS = 660_000
const START_MS = 60_000

export async function apply(ctx, config) {
  const locate = config.command ? launcher(ctx, config.command) : async () => config

  ctx.on('agent/turn-stopping', async ({ agent, turn, signal }) => {
    if (agent.session.header.origin === 'subagent') return
    let failure
    try {
      failure = await review(ctx, await locate(), agent, turn, signal)
    } catch (error) {
      if (!signal.aborted) console.error(`${name}: turn ${turn} ends unreviewed: ${error.message}`)
    }
    // Only under onError: "raise". This ends the turn with an error.
    if (failure) throw new Error(`${name}: ${failure}`)
  })

  try {
    const response = await post(await locate(), '/loaded', {})
    response.resume()
  } catch (error) {
    // Throwing would unload the plugin, and leave every turn unreviewed without a word.
    console.error(`${name}: ${error.message}`)
  }
}

async function review(ctx, reviewer, agent, turn, cancelled) {
  const finished = new AbortController()
  const signal = AbortSignal.any([cancelled, finished.signal])
  const stop = { sessionId: agent.session.header.id, turn, events: evidence(agent.session) }
  try {
    const response = await post(reviewer, '/review', stop, signal)
    for await (const line of createInterface({ input: response, signal })) {
      const order = JSON.parse(line)
      if (order.type === 'failed') return order.error
      if (order.type === 'unreviewed') throw new Error(order.error)
      if (order.type === 'decided') {
        if (order.feedback) agent.steer(userMessage(order.feedback))
        return
      }
      // Not awaited, so that Python can give up on a slow model. It also times out a lost answer.
      complete(ctx, agent, order, signal)
        .then((answer) => post(reviewer, '/completion', { id: order.id, ...answer }, signal))
        .then((receipt) => receipt.resume())
        .catch(() => {})
    }
    throw new Error('the reviewer stopped in the middle of a review')
  } finally {
    finished.abort()
  }
}

/** Every user message, and what the agent has done since the user last spoke. */
function evidence(session) {
  const events = session.snapshotEvents()
  const since = Math.min(
    events.findLastIndex(({ type }) => type === 'turn/start'),
    events.findLastIndex(({ type, data }) => type === 'user/message' && data.source.kind === 'user'),
  )
  return events.flatMap(({ type, data }, index) => {
    if (type === 'user/message') return [{ type, data }]
    if (index < since) return []
    if (type === 'assistant/message') {
      const finish = data.stream.findLast(({ chunk }) => chunk?.type === 'finish')?.chunk.reason.kind
      return [{ type, data: { message: data.message, interrupted: data.interrupted, finish } }]
    }
    return ['turn/start', 'tool/call', 'tool/result'].includes(type) ? [{ type, data }] : []
  })
}

function userMessage(text) {
  return { id: randomUUID(), role: 'user', content: [{ type: 'text', text }], source: { kind: name } }
}

/** One call to the model that wrote the answer, outside the session. */
async function complete(ctx, agent, { system, prompt, maxTokens }, signal) {
  try {
    const { provider, model } = agent.session.requestHeader().config
    const messages = [userMessage(prompt)]
    const answer = { text: '' }
    for await (const chunk of ctx.llm.stream({ provider, model, system, messages, maxTokens, signal })) {
      if (chunk.type === 'text-delta') answer.text += chunk.text
      if (chunk.type === 'usage') answer.usage = chunk.usage
      if (chunk.type === 'finish') {
        answer.finish = chunk.reason.kind
        answer.error = chunk.reason.failure?.message
      }
    }
    return answer
  } catch (error) {
    return { error: String(error) }
  }
}

/** With node:http, since fetch gives up after five minutes and may be routed through a proxy. */
function post({ url, token }, path, body, signal) {
  const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' }
  const options = { method: 'POST', headers, signal, agent: false, timeout: SILENCE_MS }
  // Python takes no half of a surrogate pair, which cutting a tool's output can leave.
  const json = JSON.stringify(body, (_, value) => value?.toWellFormed?.() ?? value)
  return new Promise((resolve, reject) => {
    const sent = request(url + path, options, (response) => {
      if (response.statusCode === 200) return resolve(response)
      const refusal = (parts) => `HTTP ${response.statusCode} from the reviewer: ${parts.join('')}`
      response.toArray().then((parts) => reject(new Error(refusal(parts))), reject)
    })
    sent.on('timeout', () => sent.destroy(new Error('it has stopped answering')))
    sent.on('error', (error) => reject(new Error(`the reviewer cannot be reached: ${error.message}`)))
    sent.end(json)
  })
}

/** Gives the address of a reviewer of our own, which is started again if it has ended. */
function launcher(ctx, [program, ...args]) {
  let child, address
  // The reviewer ends when its input does, so it never outlives the harness.
  ctx.effect(() => () => child?.stdin.end())
  return () =>
    (address ??= new Promise((resolve, reject) => {
      let lastWords = ''
      const ended = (cause) => {
        address = undefined
        reject(new Error(`the reviewer did not start: ${cause}`))
      }
      // The whole environment, since a review model's key may be in it.
      child = spawn(program, args)
      child.on('error', (error) => ended(`${error.message}; run "dsh-reviewer dsh patch" again`))
      child.on('close', (status) => ended(lastWords || `exit status ${status}`))
      createInterface({ input: child.stderr }).on('line', (line) => {
        lastWords = line
        console.error(`${name}: ${line}`)
      })
      const started = child
      const deadline = setTimeout(() => started.kill(), START_MS).unref()
      createInterface({ input: child.stdout }).once('line', (line) => {
        clearTimeout(deadline)
        resolve(line)
      })
    }).then(JSON.parse))
}
