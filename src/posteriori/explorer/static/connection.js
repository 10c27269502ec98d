// The line to the server. The page's state lives here and in the tab's storage, and travels with
// each request. So a request that lost its reply is simply sent again, to any server.

const RETRY_MS = 1000;

// `on` has the functions reply(reply, request, edited), busy(isBusy) and stopped(isStopped).
export function connect(on) {
  // One request is under way at a time: the first of these. A newer value of a control replaces a
  // waiting one, so a quick drag never builds a backlog.
  const requests = [];
  let socket = null;
  let state = savedState();
  let timer = null;

  function send(request) {
    const last = requests.length > 1 ? requests.at(-1) : {};
    if (request.set && last.set?.[0] === request.set[0]) requests.pop();
    requests.push(request);
    if (requests.length === 1) sendFirst();
  }

  function sendFirst() {
    if (socket?.readyState !== WebSocket.OPEN) return;
    clearTimeout(timer);
    on.busy(requests.length > 0);
    if (requests.length) socket.send(JSON.stringify({ ...requests[0], state }));
  }

  function receive({ data }) {
    const reply = JSON.parse(data);
    if (reply.state) saveState((state = reply.state));
    const request = requests.shift();
    // What the user has set is not written back, since they may have moved on.
    const edited = [request, ...requests].map((edit) => edit.set?.[0]);
    on.stopped(false);
    sendFirst();
    if (reply.later && !requests.length) {
      timer = setTimeout(send, 1000 * reply.later, { later: true });
    }
    on.reply(reply, request, edited);
  }

  function open() {
    let hasOpened = false;
    socket = new WebSocket(`ws://${location.host}${location.pathname}/socket`);
    socket.onmessage = receive;
    socket.onopen = () => {
      hasOpened = true;
      if (!requests.length) requests.push({});
      sendFirst();
    };
    socket.onclose = () => {
      clearTimeout(timer);
      timer = setTimeout(open, hasOpened ? 0 : RETRY_MS);
      if (hasOpened) return;
      on.stopped(true);
      on.busy(false);
    };
  }

  // Back and Forward may bring the page back as it was left, after another visit changed the state.
  addEventListener("pagehide", () => {
    clearTimeout(timer);
    socket.onclose = socket.onmessage = socket.onopen = null;
    socket.close();
    requests.length = 0;
    on.busy(true);
  });
  addEventListener("pageshow", ({ persisted }) => {
    if (!persisted) return;
    state = savedState() ?? state;
    open();
  });

  open();
  return send;
}

// A browser may forbid storage. The page then works, and forgets at a reload.
function savedState() {
  try {
    return JSON.parse(sessionStorage.getItem(location.pathname));
  } catch {
    return null;
  }
}

function saveState(state) {
  try {
    sessionStorage.setItem(location.pathname, JSON.stringify(state));
  } catch {}
}
