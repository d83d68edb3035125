// Shows each finished turn to Python, lends it the harness's models, and hands its feedback to the
// agent. Python makes every decision.

import { randomUUID } from 'node:crypto'

const SOURCE = 'dsh-reviewer'
// The sources of the messages that a person sends, and the tools whose results a person writes.
const PEOPLE = ['user', 'user-question-reply']
const ASKING_TOOLS = ['ask_user_question', 'exit_plan_mode']
// In a user's own program, a scorer may keep Python silent for the longest review allowed.
const SCORER_SILENCE_MS = 660_000
// Reviewers that a patch has loaded. An installed one leaves the turns to them.
const patched = (globalThis[Symbol.for('dsh-reviewer.patched')] ??= new Set())

export default async function host(ctx, python) {
  const isInstalled = Boolean(python.plugin.route)
  const providers = () => ctx.get('llm')?.listProviders().map(({ id }) => id) ?? []
  // Reviews that outlive their turns, and may still need the harness's models.
  const queued = new Set()
  ctx.effect(() => () => Promise.all(queued))

  // A new instruction cancels its agent's review, whose feedback would be about the old one.
  const reviews = new WeakMap()
  ctx.on('agent/inbox/inserted', ({ agent, message }) => {
    if (PEOPLE.includes(message.source.kind)) reviews.get(agent)?.abort()
  })

  // A turn that fails or is stopped during a revision is not offered for review again, and would
  // be missing from the report.
  const revising = new WeakMap()
  function recordUnfinished(session, turn) {
    if (revising.get(session) !== turn) return
    revising.delete(session)
    const record = async () => python.call('review', { ...describe(session, turn), providers: providers(), hasEnded: true })
    const recorded = record().catch((error) => python.warn(error.message)).finally(() => queued.delete(recorded))
    queued.add(recorded)
  }
  ctx.on('session/event', (session, { type, data }) => type === 'turn/end' && recordUnfinished(session, data.turn))

  ctx.on('agent/turn-stopping', async ({ agent, turn, signal: stopped }) => {
    const { session } = agent
    if (session.header.origin === 'subagent' || (isInstalled && patched.size)) return
    revising.delete(session)
    reviews.set(agent, new AbortController())
    const signal = AbortSignal.any([stopped, reviews.get(agent).signal])
    let failure
    try {
      const ending = { ...describe(session, turn), providers: providers() }
      const { feedback, error } = await review(ctx.get('llm'), python, ending, signal, queued)
      if (feedback && !signal.aborted) {
        agent.steer(userMessage(feedback))
        revising.set(session, turn)
        // 0.1.0 logs no end for a turn that is stopped before the model's first word.
        stopped.addEventListener('abort', () => recordUnfinished(session, turn))
      }
      failure = error
    } catch (error) {
      if (!signal.aborted) python.warn(`turn ${turn} ends unreviewed: ${error.message}`)
    }
    // Only under onError: "raise". This ends the turn with an error.
    if (failure) throw new Error(`${SOURCE}: ${failure}`)
  })

  if (isInstalled) return python.servePage(ctx, () => ({ providers: providers() }))
  ctx.effect(() => (patched.add(python), () => patched.delete(python)))
  if (python.plugin.address) await python.call('loaded', {})
}

/** Python's decision, or only that it has queued the review, which then outlives the turn's signal. */
function review(llm, python, ending, cancelled, queued) {
  let resolve, reject
  const decided = new Promise((...settle) => ([resolve, reject] = settle))
  const finished = new AbortController()
  const { signal } = finished
  const finish = () => finished.abort()
  if (cancelled.aborted) finish()
  cancelled.addEventListener('abort', finish, { signal })
  async function serve() {
    const channel = await python.open('review', ending, { signal, silenceMs: python.plugin.address && SCORER_SILENCE_MS })
    while (true) {
      const order = await channel.receive()
      // Not awaited, so that Python can give up on a slow model.
      if (order.type === 'complete') complete(llm, order, signal).then(channel.send)
      else if (order.type === 'queued') {
        cancelled.removeEventListener('abort', finish)
        queued.add(served)
        resolve(order)
      } else return order
    }
  }
  const served = serve().then(resolve, reject).finally(() => (finish(), queued.delete(served)))
  return decided
}

/** A turn, as Python's `EndingTurn` reads it. */
function describe(session, turn) {
  const events = session.snapshotEvents?.() ?? session.events
  const { provider, model, reasoningEffort } = session.requestHeader()?.config ?? {}
  const { cwd } = events.findLast(({ type }) => type === 'working-directory/change')?.data ?? session.header
  return { sessionId: session.header.id, turn, cwd, events: evidence(events), provider, model, reasoningEffort }
}

/** All that the user has said, and what the agent has done since the turn in which they last spoke. */
function evidence(events) {
  const spoke = events.findLastIndex(({ type, data }) => type === 'user/message' && data.source.kind === 'user')
  const since = events.findLastIndex(({ type }, index) => type === 'turn/start' && index < spoke)
  const questions = new Set()
  let finish, spent
  return events.flatMap(({ type, data }, index) => {
    if (type === 'tool/call' && ASKING_TOOLS.includes(data.name)) questions.add(data.callId)
    const callId = type === 'tool/result' ? data.message.source?.callId : type === 'tool/call' && data.callId
    if (type === 'user/message' || questions.has(callId)) return [{ type, data }]
    if (index < since) return []
    // A message holds its chunks in newer builds, and follows them in older ones.
    for (const { chunk } of type === 'assistant/chunk' ? [data] : (data?.stream ?? [])) {
      if (chunk?.type === 'finish') finish = chunk.reason.kind
      if (chunk?.type === 'usage') spent = chunk.usage
    }
    if (type === 'assistant/message') {
      const usage = spent
      spent = undefined
      return [{ type, data: { message: data.message, interrupted: data.interrupted, finish, usage } }]
    }
    return ['turn/start', 'tool/call', 'tool/result'].includes(type) ? [{ type, data }] : []
  })
}

function userMessage(text) {
  return { id: randomUUID(), role: 'user', content: [{ type: 'text', text }], source: { kind: SOURCE } }
}

/** One call to a model of the harness's, outside the session. */
async function complete(llm, { provider, model, reasoningEffort, system, prompt, maxTokens }, signal) {
  try {
    const messages = [userMessage(prompt)]
    const answer = { text: '' }
    for await (const chunk of llm.stream({ provider, model, reasoningEffort, system, messages, maxTokens, signal })) {
      if (chunk.type === 'text-delta') answer.text += chunk.text
      if (chunk.type === 'usage') answer.usage = chunk.usage
      if (chunk.type === 'finish') {
        answer.finish = chunk.reason.kind
        answer.failure = chunk.reason.failure
      }
    }
    return answer
  } catch (error) {
    return { failure: error.failure ?? { message: String(error) } }
  }
}
