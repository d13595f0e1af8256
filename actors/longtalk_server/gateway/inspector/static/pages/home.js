// The tenant's users and sessions.

import { html } from "../vendor/libraries.js";
import { SearchBox, Title } from "../parts/controls.js";
import { NewSession, SessionList, UserList } from "../parts/lists.js";

export const HomePage = () => html`
  <main class="page">
    <header>
      <${Title}>Users and sessions<//>
      <p class="quiet">Open a user to see what is known of them, or a session to see what each reply recalled.</p>
    </header>
    <div class="halves">
      <${SearchBox} label="Search users and sessions" field="search" pages=${["page", "usersPage"]} />
      <${NewSession} />
      <section><h2>Users</h2><${UserList} /></section>
      <section><h2>Sessions</h2><${SessionList} /></section>
    </div>
  </main>
`;
