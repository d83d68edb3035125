// A badge on each reviewed answer, and the reviewer's page as a tab.

const WORDS = {
  en: {
    title: 'Reviews',
    score: 'Score {score}',
    attempt: 'attempt {attempt}',
    checkFailed: 'Failed: {check}',
    checksPassed: 'Checks passed',
    threshold: 'threshold {threshold}',
    turn: 'turn {turn}',
    pass: 'Passed',
    steer: 'Sent back',
    capped: 'Capped',
  },
  zh: {
    title: '回答审查',
    score: '得分 {score}',
    attempt: '第 {attempt} 次',
    checkFailed: '未通过：{check}',
    checksPassed: '检查通过',
    threshold: '及格线 {threshold}',
    turn: '第 {turn} 轮',
    pass: '通过',
    steer: '已退回',
    capped: '不再退回',
  },
}
// A score may be recorded after its answer is shown.
const WAITS_MS = [2000, 5000, 15_000, 45_000]
const TOOLTIP = {
  position: 'absolute', zIndex: 10, bottom: '100%', left: 0, width: 'max-content', maxWidth: 'min(360px, 50vw)',
  padding: '6px 10px', border: `1px solid ${colour('border-l4')}`, borderRadius: 8, fontSize: 13,
  whiteSpace: 'pre-line', overflowWrap: 'anywhere', color: colour('label-primary'), background: colour('bg-layer-3'),
}

function show({ React, plugin, words, place, optional, useLanguage, Frame }) {
  const { createElement: h, useEffect, useState } = React
  const t = words(WORDS)
  const label = () => t('title')

  function useReview(messageId) {
    const [found, setFound] = useState()
    useEffect(() => {
      const gone = new AbortController()
      async function look(tries) {
        if (gone.signal.aborted) return
        const entry = await fetch(`${plugin.route}/reviews?${new URLSearchParams({ messageId })}`, { signal: gone.signal })
          .then(async (response) => (await response.json()).entries[0])
          .catch(() => {})
        if (entry) setFound(entry)
        else if (WAITS_MS[tries]) setTimeout(look, WAITS_MS[tries], tries + 1)
      }
      if (messageId) look(0)
      return () => gone.abort()
    }, [messageId])
    return found?.messageId === messageId ? found : undefined
  }

  function Badge({ messageId }) {
    useLanguage()
    const review = useReview(messageId)
    const [isOpen, setOpen] = useState(false)
    if (!review) return null
    const passes = review.decision === 'pass'
    const tone = passes ? 'success' : 'warn'
    const style = {
      padding: '1px 8px', border: 0, borderRadius: 10, font: 'inherit', fontSize: 12, fontWeight: 600, cursor: 'help',
      maxWidth: 320, overflow: 'hidden', textOverflow: 'ellipsis', whiteSpace: 'nowrap',
      color: readable(`state-${tone}-primary`), background: colour(`state-${tone}-tertiary`),
    }
    const verdict = review.score !== null ? 'score' : review.check ? 'checkFailed' : 'checksPassed'
    const text = [t(verdict, review), review.attempt > 1 && t('attempt', review)].filter(Boolean).join(' · ')
    const facts = [t(review.decision), review.score !== null && t('threshold', review), t('turn', review)]
    const details = `${facts.filter(Boolean).join(' · ')}\n${review.reason}`
    const [open, close] = [() => setOpen(true), () => setOpen(false)]
    const id = `review-of-${messageId}`
    return h(
      'span',
      { style: { position: 'relative', display: 'inline-flex' }, onMouseEnter: open, onMouseLeave: close },
      h('button', {
        type: 'button', 'data-review': passes ? 'pass' : 'below', 'aria-describedby': id, style,
        onFocus: open, onClick: open, onBlur: close, onKeyDown: ({ key }) => key === 'Escape' && close(),
      }, text),
      h('span', { id, role: 'tooltip', hidden: !isOpen, style: TOOLTIP }, details),
    )
  }

  // The tab opens on this conversation's turns. Clearing the filter shows every conversation's.
  function Page({ sessionId }) {
    const query = sessionId && { sessionId, conversation: sessionId }
    return h(Frame, { key: sessionId, title: label(), query, style: { flex: 1, height: '100%', minHeight: '60vh', padding: 12 } })
  }

  place('conversation.chat.assistant-actions', {}, Badge)
  place('conversation.view', { label }, Page)
  optional('sidebarRightTabs', (ctx) => {
    const tab = { id: plugin.name, kind: plugin.name, priority: 'builtin', title: label, guide: [{ id: plugin.name, order: 50, title: label }] }
    ctx.effect(() => ctx.sidebarRightTabs.register(tab))
    place('sidebar.right.pane.tab', { key: plugin.name }, Page)
  })
  // A plugin of others', in which the original reviewer's users have their tab.
  optional('betterSidebar', (ctx) => {
    ctx.effect(() => ctx.betterSidebar.registerTab({ id: plugin.name, title: label, order: 50, single: true, component: Page }))
  })
}
