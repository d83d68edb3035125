// What the browser halves share. Installing joins this and a product's client.js into one script.

const FRAME_WORDS = {
  en: {
    down: 'The Python side is not answering. See the terminal that runs dsh for the cause. If Python has moved, run “{program} dsh install” and restart dsh.',
    token: 'Token',
    tokenHint: 'Paste the token that {program} printed in the terminal that runs dsh',
  },
  zh: {
    down: 'Python 端没有响应。原因见运行 dsh 的终端。如果 Python 的位置变了，请运行“{program} dsh install”并重启 dsh。',
    token: '令牌',
    tokenHint: '粘贴 {program} 在运行 dsh 的终端里打印的令牌',
  },
}
const PROBE_MS = 3000
const colour = (name) => `var(--dsw-alias-${name})`
// The harness's own green and amber are too pale for small text, so they are mixed with its text colour.
const readable = (name) => `color-mix(in srgb, ${colour(name)} 50%, ${colour('label-primary')})`

/** Calls `show` with what a browser half needs. A failure here must not fail the whole page. */
function load(plugin, show) {
  const safely = (work) => (ctx) => {
    try {
      return work(ctx)
    } catch (error) {
      console.warn(`${plugin.program}:`, error)
    }
  }
  const start = (React) => (ctx) => {
    const words = (own) => {
      const all = { en: { ...FRAME_WORDS.en, ...own.en }, zh: { ...FRAME_WORDS.zh, ...own.zh } }
      ctx.effect(() => ctx.locale.register(plugin.name, all))
      return ctx.locale.bind(plugin.name)
    }
    const place = (name, options, Component) =>
      ctx.slots.inject(name, safely(() => ctx.slots.register({ name, id: plugin.name, order: 50, ...options }, Component)))
    const useLanguage = () =>
      React.useSyncExternalStore((changed) => ctx.locale.subscribe(changed), () => ctx.locale.getSnapshot().active)
    const optional = (service, work) => ctx.inject([service], safely(work))
    show({ React, plugin, words, place, optional, useLanguage, Frame: frame(React, ctx, plugin, useLanguage) })
  }
  // No service is required, since a missing one would fail the page.
  const factory = (require) => ({
    apply: safely((ctx) => void ctx.inject(['slots', 'locale'], safely(start(require('react'))))),
  })
  window.__ModuleLoader__.load({ id: plugin.name, factory })
}

/** The product's own page, in the harness's language and theme. It polls only while it is shown. */
function frame({ createElement: h, useEffect, useRef, useState, useSyncExternalStore }, ctx, plugin, useLanguage) {
  const theme = () => (document.body.hasAttribute('data-ds-dark-theme') ? 'dark' : 'light')
  const onTheme = (changed) => {
    const observer = new MutationObserver(changed)
    observer.observe(document.body, { attributeFilter: ['data-ds-dark-theme'] })
    return () => observer.disconnect()
  }

  /** A sidebar may keep a tab mounted while it is out of sight. */
  function useShown(box) {
    const [isShown, setShown] = useState(false)
    useEffect(() => {
      const observer = new IntersectionObserver((changes) => setShown(changes.at(-1).isIntersecting))
      observer.observe(box.current)
      return () => observer.disconnect()
    }, [])
    return isShown
  }

  /** Whether the page has ever answered, and what is wrong with it now. */
  function useProbe(isShown) {
    const [state, setState] = useState({})
    useEffect(() => {
      if (!isShown) return
      async function probe() {
        if (document.hidden) return
        const response = await fetch(`${plugin.route}/static/shared.css`).catch(() => null)
        const reply = response?.ok ? null : ((await response?.json().catch(() => null)) ?? {})
        setState(({ wasUp }) => ({ wasUp: wasUp || !reply, trouble: reply }))
      }
      probe()
      const timer = setInterval(probe, PROBE_MS)
      return () => clearInterval(timer)
    }, [isShown])
    return state
  }

  /** `query` holds further parameters for the page's address. */
  return function Frame({ title, style, query }) {
    const t = ctx.locale.bind(plugin.name)
    const look = { language: useLanguage(), theme: useSyncExternalStore(onTheme, theme) }
    const box = useRef()
    const isShown = useShown(box)
    const { wasUp, trouble } = useProbe(isShown)
    const [token, setToken] = useState('')
    // A new address would reload the page and empty its forms, so changes are sent as messages.
    const [src] = useState(`${plugin.route}/?${new URLSearchParams({ ...look, ...query })}`)
    const page = useRef()
    const tellPage = () => page.current?.contentWindow.postMessage({ token, view: { ...look, isShown } }, location.origin)
    useEffect(tellPage, [token, look.language, look.theme, isShown])
    const field = { flex: 1, padding: '4px 8px', borderRadius: 6, border: `1px solid ${colour('border-l2')}`, background: 'none', color: 'inherit' }
    return h(
      'div',
      { ref: box, style: { display: 'flex', flexDirection: 'column', gap: 8, boxSizing: 'border-box', fontSize: 13, color: colour('label-secondary'), ...style } },
      trouble && h('p', { role: 'status', style: { margin: 0, color: readable('state-warn-primary') } }, trouble.error ?? t('down', plugin)),
      wasUp &&
        h('label', { style: { display: 'flex', gap: 8, alignItems: 'center' } }, t('token'),
          h('input', {
            type: 'password', autoComplete: 'off', placeholder: t('tokenHint', plugin), style: field,
            onChange: ({ target }) => setToken(target.value.trim().split('token=').pop()),
          })),
      wasUp && h('iframe', { ref: page, title, src, onLoad: tellPage, style: { flex: 1, width: '100%', border: 0, borderRadius: 8 } }),
    )
  }
}
