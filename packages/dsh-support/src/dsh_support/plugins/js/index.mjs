// The entry of an installed plugin. python.json says which Python installed it.

import { readFileSync } from 'node:fs'
import host from './host.mjs'
import { attach } from './relay.mjs'

const installed = JSON.parse(readFileSync(new URL('python.json', import.meta.url), 'utf8'))

export const name = installed.name
export const apply = (ctx, row) => attach(ctx, host, { ...installed, row })
