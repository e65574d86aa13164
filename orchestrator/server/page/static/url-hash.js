// The URL hash names the flow and the session, so that a reload or a link restores them.

export const buildUrlHash = (flow, session) => `#${new URLSearchParams({ flow, ...(session && { session }) })}`;
