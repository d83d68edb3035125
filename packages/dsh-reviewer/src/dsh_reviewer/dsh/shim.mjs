// The entry that a patch names by path. Its config is the {address} of a reviewer that is running,
// or the {command} that starts one, beside any settings.

import { execFile } from 'node:child_process'
import { pathToFileURL } from 'node:url'
import { promisify } from 'node:util'
import host from './host.mjs'

export const name = 'dsh-reviewer'

const WHERE = 'import json, dsh_support.plugins as p; print(json.dumps(p.__path__[0] + "/js/relay.mjs"))'

export async function apply(ctx, { command, address, relay, ...row } = {}) {
  try {
    // The relay is in another Python package, and only Python knows where that is.
    relay ??= JSON.parse((await promisify(execFile)(command[0], ['-P', '-c', WHERE], { timeout: 60_000 })).stdout)
    const { attach } = await import(pathToFileURL(relay).href)
    await attach(ctx, host, { program: name, command, address, row })
  } catch (error) {
    console.error(`${name}: nothing is reviewed: ${error.message}; run "dsh-reviewer dsh patch" again`)
  }
}
