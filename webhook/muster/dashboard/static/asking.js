// Requests to the page's server. The costly ones are made only while the page that is drawn wants their answers.

const PATIENCE_MS = 20_000;
const answers = new Map();
let wanted = new Set();
let onAnswer = () => {};

export const whenAnswered = (listener) => (onAnswer = listener);

/** Returns `{ body }`, or `{ silence }` with the cause. `isRefused` says that the viewer may no longer see anything. */
export async function request(url, patience) {
  try {
    // A proxy answers a session that has ended with a redirect to its sign-in page.
    const options = { signal: AbortSignal.timeout(patience), redirect: "manual", headers: { Accept: "application/json" } };
    const response = await fetch(url, options);
    if (response.ok) return { body: await response.json() };
    if ([0, 401, 403].includes(response.status)) return { isRefused: true, silence: "you are not signed in, or your sign-in has expired" };
    return { silence: response.status === 503 ? "the cluster cannot say what you may read" : `muster dashboard answers with error ${response.status}` };
  } catch (error) {
    if (error.name === "SyntaxError") return { silence: "something other than muster dashboard answers" };
    return { silence: error.name === "TimeoutError" ? "muster dashboard does not answer" : "muster dashboard has stopped" };
  }
}

/** Returns the latest answer, if there is one, and asks again when it is due. An answer for another `key` is dropped. */
export function answerTo(url, key = "") {
  wanted.add(url);
  if (answers.get(url)?.key !== key) answers.set(url, { key, due: 0 });
  const entry = answers.get(url);
  if (Date.now() >= entry.due && !document.hidden) {
    entry.due = Infinity;
    request(url, PATIENCE_MS).then(({ body, silence }) => {
      entry.answer = body ?? { problem: silence };
      entry.due = Date.now() + 1000 * (entry.answer.againIn ?? 5);
      onAnswer();
    });
  }
  return entry.answer;
}

/** Call this after each drawing. */
export function dropUnwanted() {
  for (const url of answers.keys()) if (!wanted.has(url)) answers.delete(url);
  wanted = new Set();
}

export const dropAll = () => answers.clear();
