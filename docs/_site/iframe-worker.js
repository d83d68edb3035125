// Browsers start no worker from a file: URL, so search runs in a hidden frame there instead.
if (location.protocol === 'file:') {
  window.Worker = class extends EventTarget {
    #frame

    constructor(url) {
      super()
      const frame = Object.assign(document.createElement('iframe'), { hidden: true })
      const inside = document.documentElement.appendChild(frame).contentWindow
      inside.postMessage = (data) => this.dispatchEvent(new MessageEvent('message', { data }))
      const script = Object.assign(inside.document.createElement('script'), { src: url })
      this.#frame = new Promise((resolve) => (script.onload = () => resolve(inside)))
      inside.document.head.append(script)
    }

    async postMessage(data) {
      const inside = await this.#frame
      inside.dispatchEvent(new MessageEvent('message', { data }))
    }
  }
}
