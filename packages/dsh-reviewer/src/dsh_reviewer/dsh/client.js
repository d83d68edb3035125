// A badge on each scored answer, and the reviewer's page as a tab.

const WORDS = {
  en: {
    title: 'Reviews',
    score: 'Score {score}',
    attempt: 'attempt {attempt}',
    tooltip: '{decision} · threshold {threshold} · turn {turn}',
    pass: 'Passed',
    steer: 'Sent back',
    capped: 'Capped',
  },
  zh: {
    title: '回答审查',
    score: '得分 {score}',
    attempt: '第 {attempt} 次',
    tooltip: '{decision} · 及格线 {threshold} · 第 {turn} 轮',
    pass: '通过',
    steer: '已退回',
    capped: '不再退回',
  },
}
// A score may be recorded after its answer is shown.
const WAITS_MS = [2000, 5000, 15_000, 45_000]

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
    if (!review) return null
    const passes = review.score >= review.threshold
    const style = {
      padding: '1px 8px', borderRadius: 10, fontSize: 12, fontWeight: 600, whiteSpace: 'nowrap',
      color: colour(passes ? 'state-success-primary' : 'state-warn-label'),
      background: colour(passes ? 'state-success-tertiary' : 'state-warn-tertiary'),
    }
    const title = `${t('tooltip', { ...review, decision: t(review.decision) })}\n${review.reason}`
    const text = t('score', review) + (review.attempt > 1 ? ` · ${t('attempt', review)}` : '')
    return h('span', { 'data-review': passes ? 'pass' : 'below', title, style }, text)
  }

  const Page = () => h(Frame, { title: label(), style: { flex: 1, height: '100%', minHeight: '60vh', padding: 12 } })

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
