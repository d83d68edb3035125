// The types of `ctx.judgment`. Nothing here exists at run time, so use `import type`.
// What is unknown is left out. It is never null or 0.

export type ApiVersion = 1

export type JudgmentJson = null | boolean | number | JudgmentText
export type JudgmentText = string | readonly JudgmentJson[] | { readonly [key: string]: JudgmentJson | undefined }
export type JudgmentState = JudgmentText

export interface NoulQuestion {
  readonly kind: 'noul'
  readonly prompt: JudgmentText
  /** What a yes and a no mean. */
  readonly criteria?: { readonly true?: JudgmentText | null; readonly false?: JudgmentText | null }
}

export interface ChoiceQuestion {
  readonly kind: 'choice'
  readonly prompt: JudgmentText
  /** From 2 to 255 ids, each with its description or null. */
  readonly options: Readonly<Record<string, JudgmentText | null>>
}

export interface ScoreQuestion {
  readonly kind: 'score'
  readonly prompt: JudgmentText
  /** From 2 to 10, lowest first. */
  readonly levels: readonly JudgmentText[]
}

export type JudgmentQuestion = NoulQuestion | ChoiceQuestion | ScoreQuestion
export type JudgmentQuestions = Readonly<Record<string, JudgmentQuestion>>

export interface NoulAnswer {
  readonly kind: 'noul'
  /** Of yes. */
  readonly probability: number
  readonly confidence?: number
}

export interface ChoiceAnswer<Id extends string = string> {
  readonly kind: 'choice'
  readonly optionId: Id
  readonly probabilities: Readonly<Record<Id, number>>
  readonly confidence?: number
}

export interface ScoreAnswer {
  readonly kind: 'score'
  /** The expected level, counted from 0 and never rounded. */
  readonly value: number
  /** By the level's position. */
  readonly probabilities: Readonly<Record<number | `${number}`, number>>
  readonly confidence?: number
}

/** The model declined this question. It is not a no. */
export interface AbstainAnswer {
  readonly kind: 'abstain'
  readonly reason: 'refusal' | 'no-answer'
}

export type JudgmentAnswer<Q extends JudgmentQuestion = JudgmentQuestion> =
  | AbstainAnswer
  | (Q extends ChoiceQuestion
      ? ChoiceAnswer<`${Exclude<keyof Q['options'], symbol>}`>
      : Q extends ScoreQuestion
        ? ScoreAnswer
        : NoulAnswer)

export interface JudgmentUsage {
  readonly inputTokens?: number
  readonly outputTokens?: number
  readonly latencyMs: number
  readonly estimatedCostUsd?: number
  /** Whether both token counts are known. */
  readonly complete: boolean
}

export interface JudgmentResult<Q extends JudgmentQuestions = JudgmentQuestions> {
  readonly answers: { readonly [Name in keyof Q]: JudgmentAnswer<Q[Name]> }
  readonly source: 'live'
  readonly fingerprint: string
  readonly usage: JudgmentUsage
  /** The protocol that was spoken. */
  readonly provider: string
  readonly connection: string
  /** As the reply names it. */
  readonly model: string
  readonly requestId?: string
}

/** Give one of the two, or neither for the default connection. */
export interface JudgmentTarget {
  readonly purpose?: string
  readonly connection?: string
}

export interface HealthOptions extends JudgmentTarget {
  readonly signal?: AbortSignal
}

export interface AskOptions extends HealthOptions {
  /** `maxMs` shortens the connection's timeout. The other two limit nothing: set a quota. */
  readonly budget?: { readonly maxMs?: number; readonly maxTokens?: number; readonly maxUsd?: number }
  /** For the ledger, such as `sessionId`. The model never sees it. */
  readonly attribution?: Readonly<Record<string, string | undefined>>
}

export type JudgmentErrorCode =
  | 'invalid-request'
  | 'too-large'
  | 'invalid-response'
  | 'not-configured'
  | 'unknown-purpose'
  | 'unknown-connection'
  | 'unauthorized'
  | 'payment-required'
  | 'rate-limited'
  | 'timeout'
  | 'unavailable'
  | 'quota-exceeded'
  | 'internal'
  | 'cancelled'

export type JudgmentPhase = 'resolve' | 'validate-request' | 'dispatch' | 'validate-response'

export type ValidationRule =
  | 'state-serializable'
  | 'questions-nonempty'
  | 'question-identity'
  | 'choice-arity'
  | 'score-arity'
  | 'answer-set-equality'
  | 'answer-shape'
  | 'probability-range'
  | 'distribution-complete'
  | 'distribution-normalized'
  | 'argmax-consistent'
  | 'score-consistent'
  | 'model-name'

export interface ValidationFailure {
  readonly rule: ValidationRule
  readonly questionId?: string
  readonly detail: string
  readonly optionCount?: number
  readonly sum?: number
  readonly tolerance?: number
}

export interface JudgmentFailure {
  readonly code: JudgmentErrorCode
  readonly phase: JudgmentPhase
  readonly message: string
  readonly retryable: boolean
  readonly retryAfterMs?: number
  readonly validation?: ValidationFailure
  readonly fingerprint?: string
  /** A rejected reply is still paid for. */
  readonly usage?: JudgmentUsage
  readonly requestId?: string
}

/** What `ask` and `fingerprint` throw. It is an `Error`, known by its name. */
export interface JudgmentError extends JudgmentFailure {
  readonly name: 'JudgmentError'
}

export interface ConnectionStatus {
  readonly connection: string
  readonly protocol: string
  readonly model: string
  readonly baseUrl?: string
  /** The name of the key, never the key. */
  readonly credentialRef?: string
  readonly credentialPresent: boolean
  /** Whether it has given a valid reply since Python started. */
  readonly verified: boolean
  readonly verifiedAt?: string
}

export interface PurposeStatus {
  readonly purpose: string
  readonly connection: string
  readonly usable: boolean
  readonly failure?: JudgmentFailure
}

export interface JudgeStatus {
  readonly apiVersion: ApiVersion
  /** Whether some connection has all that it needs. If none has, `failure` says why. */
  readonly configured: boolean
  readonly remoteVerified: boolean
  readonly connections: readonly ConnectionStatus[]
  readonly purposes: readonly PurposeStatus[]
  readonly failure?: JudgmentFailure
}

export interface JudgeHealth {
  readonly ok: boolean
  readonly connection?: string
  readonly protocol?: string
  readonly model?: string
  readonly baseUrl?: string
  readonly latencyMs?: number
  readonly checkedAt: string
  readonly failure?: JudgmentFailure
}

export interface JudgmentLimits {
  readonly choiceOptions: { readonly min: 2; readonly max: 255 }
  readonly scoreLevels: { readonly min: 2; readonly max: 10 }
}

export interface Judge {
  readonly apiVersion: ApiVersion
  readonly limits: JudgmentLimits
  /** One request, which is never retried or repaired. */
  ask<const Q extends JudgmentQuestions>(state: JudgmentState, questions: Q, options?: AskOptions): Promise<JudgmentResult<Q>>
  /** The one that `ask` would give this request. Nothing is sent. */
  fingerprint(state: JudgmentState, questions: JudgmentQuestions, options?: JudgmentTarget): string
  /** Sends nothing, and never throws. */
  status(): JudgeStatus
  /** Asks one tiny question, which is paid for and recorded. A failure is returned. */
  health(options?: HealthOptions): Promise<JudgeHealth>
}
