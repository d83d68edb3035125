// The console, as a section of the harness's settings.

function show({ React, words, place, Frame }) {
  const t = words({ en: { title: 'Judgment' }, zh: { title: '判断' } })
  const label = () => t('title')
  place('settings.section', { label }, () => React.createElement(Frame, { title: label(), style: { height: '100%', minHeight: '60vh' } }))
}
