// Provides `ctx.judgment`, whose types are in contract.d.ts. Python checks, sends and records.

const API_VERSION = 1
const LIMITS = { choiceOptions: { min: 2, max: 255 }, scoreLevels: { min: 2, max: 10 } }

class JudgmentError extends Error {
  name = 'JudgmentError'

  constructor({ message, ...fields }) {
    super(message)
    Object.assign(this, fields)
  }
}

export default async function host(ctx, python) {
  const unanswered = (error, signal) => {
    if (error instanceof JudgmentError) return error
    if (signal?.aborted) return new JudgmentError({ code: 'cancelled', phase: 'dispatch', message: 'the call was cancelled', retryable: false })
    python.warn(error.message)
    return new JudgmentError({ code: 'unavailable', phase: 'dispatch', message: error.message, retryable: true })
  }
  async function call(name, options, state, questions) {
    const signal = options?.signal ?? undefined
    try {
      return unwrap(await python.call(name, encode(options, state, questions), { signal }))
    } catch (error) {
      throw unanswered(error, signal)
    }
  }
  function callBlocking(name, options, state, questions) {
    try {
      return unwrap(python.callBlocking(name, encode(options, state, questions)))
    } catch (error) {
      throw unanswered(error)
    }
  }
  const failureOf = ({ name, message, ...fields }) => ({ message, ...fields })

  python.servePage(ctx)
  python.startWorker()
  // First, so that a plugin which waits for the service can call `status` at once.
  await python.ready()
  ctx.provide('judgment', {
    apiVersion: API_VERSION,
    limits: LIMITS,
    ask: (state, questions, options) => call('ask', options, state, questions),
    fingerprint: (state, questions, options) => callBlocking('fingerprint', options, state, questions),
    status() {
      try {
        return { apiVersion: API_VERSION, ...callBlocking('status') }
      } catch (error) {
        return { apiVersion: API_VERSION, configured: false, remoteVerified: false, connections: [], purposes: [], failure: failureOf(error) }
      }
    },
    health: (options) =>
      call('health', options).catch((error) => ({ ok: false, checkedAt: new Date().toISOString(), failure: failureOf(error) })),
  })
}

function unwrap({ value, failure }) {
  if (failure) throw new JudgmentError(failure)
  return value
}

function encode(given, state, questions) {
  const { signal, ...options } = given ?? {}
  if (typeof (given ?? {}) !== 'object' || (signal != null && !(signal instanceof AbortSignal))) {
    throw refused('the options must be an object, and their signal an AbortSignal')
  }
  return `{"state":${json(state, 'the state', 'state-serializable')},"questions":${json(questions, 'a question', 'question-identity')},"options":${json(options, 'an option')}}`
}

/** JSON.stringify writes NaN as null and a Map as {}, so the judge would see another state. */
function json(whole, subject, rule) {
  function faithful(key, value) {
    const kind = Object.prototype.toString.call(ArrayBuffer.isView(this[key]) ? this[key] : value).slice(8, -1)
    const isFaithful = kind === 'Number' ? Number.isFinite(value) : kind === 'Undefined' ? !Array.isArray(this) : ['Object', 'Array', 'String', 'Boolean', 'Null'].includes(kind)
    if (isFaithful) return value
    throw new TypeError(`it holds ${kind === 'Number' ? value : `a value of type ${kind}`}`)
  }
  try {
    return JSON.stringify(whole ?? null, faithful)
  } catch (error) {
    throw refused(`${subject} has no JSON form: ${error.message.split('\n')[0]}`, rule)
  }
}

function refused(detail, rule) {
  const broken = rule && { validation: { rule, detail } }
  return new JudgmentError({ code: 'invalid-request', phase: 'validate-request', message: detail, retryable: false, ...broken })
}
